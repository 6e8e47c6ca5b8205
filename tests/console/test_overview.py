from agentops import Permanent, tool, workflow
from agentops.console.views import overview
from tests.driving import Desk, run, start
from tests.pages import open_page


def test_the_overview_links_to_the_other_requests_only_if_there_are_any(web):
    desk = Desk()
    for _ in range(overview.ROWS_SHOWN):
        run(start(desk.pay))
    assert not open_page(web.reviewer, "/").has("#routine .more")
    run(start(desk.pay))
    assert open_page(web.reviewer, "/").words("#routine .more") == "All 6 pending requests"


def test_the_overview_counts_the_stuck_requests_that_it_has_no_room_for(web, monkeypatch):
    @tool(effect="read")
    def look() -> None:
        raise Permanent("no")

    @workflow
    def stuck(run) -> None:
        with run.escalating():
            look()

    monkeypatch.setattr(overview, "STUCK_ROWS_SHOWN", 2)
    for _ in range(3):
        run(start(stuck))
    assert "3 are stuck" in open_page(web.operator, "/").words("#stuck")
