from datetime import timedelta

import pytest

from agentops.testing.database import execute_without_triggers
from audit import retention, sealing
from audit.actors import SERVER
from audit.models import Event
from tests.audit.conftest import add
from tests.driving import Desk, decide, run, set_clock, start


@pytest.fixture
def task(cast):
    task = run(start(Desk().pay, cast.agent, to="<b>north"))
    decide(cast.reviewer, task, comment="matches the order")
    return run(task)


def test_the_evidence_for_a_task_says_whether_each_event_holds(web, task):
    url = f"/audit/tasks/{task.pk}/"
    assert {item.status for item in web.auditor.get(url).context["evidence"].items} == {"unsealed"}
    sealing.seal()
    page = web.auditor.get(url)
    assert {item.status for item in page.context["evidence"].items} == {"verified"}
    for told in ("receipt-1", "matches the order", "&lt;b&gt;north", "90 USD"):
        assert told in page.text

    approved = Event.objects.get(action="approval.approved").pk
    execute_without_triggers(f"UPDATE audit_event SET actor = 'operator' WHERE id = {approved}")
    for address in (url, f"/audit/events/{approved}/"):
        assert "sealed, or the seal is not" in web.auditor.get(address).text


def test_the_trail_is_closed_to_a_reviewer(web, task):
    for url in (f"tasks/{task.pk}/", "events/1/", "export/?format=csv"):
        assert web.reviewer.get(f"/audit/{url}").status_code == 403


def test_an_export_is_of_what_was_searched_for_in_the_viewers_zone(web, task):
    web.auditor.cookies["agentops_zone"] = "Asia/Kathmandu"
    search = "q=approver%3Areviewer+amount%3E50&since=2020-01-01T05%3A45"
    assert (
        f"/audit/export/?{search}&amp;format=csv".replace("&s", "&amp;s")
        in web.auditor.get(f"/audit/?{search}").text
    )
    response = web.auditor.get(f"/audit/export/?{search}&format=csv")
    assert len(b"".join(response.streaming_content).splitlines()) == 4
    exported = Event.objects.get(action="audit.exported")
    assert (exported.actor, exported.body["query"]["since"]) == (
        "auditor",
        "2020-01-01 00:00:00+00:00",
    )


def test_a_bad_query_gets_a_message_and_no_list(web):
    for url in ("/audit/", "/audit/export/"):
        response = web.auditor.get(url, {"q": "acter:x", "format": "csv"})
        assert (response.status_code, "try actor" in response.text) == (422, True)


def test_a_range_that_is_partly_archived_says_so(web):
    set_clock(-400 * 86400)
    add(retention="transaction")
    set_clock(0)
    list(retention.archive(SERVER, timedelta(days=365)))
    assert "Up to 1 events of this range are archived" in web.auditor.get("/audit/").text
    assert "without-archives" in web.auditor.get("/audit/export/?format=csv")["Content-Disposition"]


@pytest.mark.parametrize("page", ["/audit/", "/approvals/"])
@pytest.mark.parametrize("moment", ["9999-12-31T23:59:59.999999Z", "0001-01-01T00:00:00+14:00"])
def test_a_time_at_the_end_of_the_calendar_is_a_bad_request(web, page, moment):
    assert web.auditor.get(page, {"shown_at": moment}).status_code == 400
