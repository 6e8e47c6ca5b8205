import csv
from datetime import UTC, datetime, timedelta
from urllib.parse import parse_qs, urlencode, urlsplit

import pytest

from agentops.tasks import actions
from agentops.testing.database import execute_without_triggers
from agentops.web.audit_trail import search_page
from audit import retention, sealing
from audit.actions import index
from audit.actors import SERVER
from audit.models import Action, Event
from audit.now import now
from audit.query import SearchForm
from audit.verification import runs
from audit.visibility import EVERYTHING
from tests.audit.conftest import add
from tests.driving import Desk, advance, begin, decide, run, set_clock, start, usd
from tests.pages import open_page

TABS = ["/audit/", "/audit/events/"]


@pytest.fixture
def task(cast):
    task = run(start(Desk().pay, cast.agent, to="<b>north"))
    decide(cast.reviewer, task, comment="matches the order")
    return run(task)


@pytest.fixture
def recalled(cast):
    desk = Desk()
    desk.transfer.compensate(lambda receipt: None)
    flow = begin(lambda run: [desk.transfer("alice", usd(1250)), run.wait_for("never")], cast.agent)
    decide(cast.reviewer, run(flow))
    actions.cancel(cast.operator, run(flow).pk)
    return run(flow)


def search(client, q, tab="/audit/", **more):
    return open_page(client, f"{tab}?{urlencode({'q': q} | more)}")


def submit(page, **typed):
    """Press Enter in the search box. Returns the page that it leads to."""
    action = page.html.select_one("#search")["action"]
    return open_page(page.client, f"{action}?{urlencode(page.values('#search') | typed)}")


def click(page, selector, text=""):
    link = next(each for each in page.html.select(selector) if text in each.text)
    return open_page(
        page.client, urlsplit(page.address).path * link["href"].startswith("?") + link["href"]
    )


def row_count(page):
    return len(page.html.select("#actions tbody tr, details.event"))


def add_at(*times):
    for time in times:
        set_clock((datetime.fromisoformat(time) - datetime.now(UTC)).total_seconds())
        add(sealed=False)
    set_clock(0)


def exported(page, label):
    link = next(each["href"] for each in page.html.select("#results a") if label in each.text)
    text = b"".join(page.client.get(link).streaming_content).decode("utf-8-sig")
    return list(csv.DictReader(text.splitlines()))


def test_one_search_and_one_click_tell_who_approved_a_payment_and_that_it_was_recalled(
    web, recalled
):
    sealing.seal()
    found = search(web.auditor, "alice $1,250")
    assert row_count(found) == 1
    assert found.words("#actions [data-outcome]") == "Undone"
    assert "Asked by agent. Approved by reviewer." in found.words("#actions")
    story = click(found, "#actions a")
    assert story.words("h1") == "Pay 1,250 USD to alice"
    assert "and then undone" in story.words("#outcome")
    assert story.words("#completeness").startswith("No event is missing")
    assert [each.text for each in story.html.select("#timeline li > a")] == [
        "Approval was asked for",
        "reviewer approved it",
        "Sent",
        "Done",
        "Sent the request to undo",
        "Undone",
    ]


def test_among_the_events_a_recalled_payment_is_marked_and_its_recall_comes_first(web, recalled):
    page = search(web.auditor, "alice", "/audit/events/")
    lines = [" ".join(each.text.split()) for each in page.html.select(".event summary > span")]
    assert lines[0] == "Undone: Pay 1,250 USD to alice"
    assert lines[2] == "Done: Pay 1,250 USD to alice Since then: Undone"


@pytest.mark.parametrize("name", ["approval.approved", "attempt.succeeded"])
def test_an_event_links_to_its_story_its_request_and_its_task(web, task, name):
    page = search(web.auditor, f"action:{name}", "/audit/events/")
    for label in ("Its story", "Its request", "Its task", "Evidence to print", "Check the proof"):
        assert "<b>north" in click(page, ".event a", label).words()


def test_a_story_is_not_taken_from_the_stored_list(web, recalled):
    link = search(web.auditor, "alice").link("#actions a")
    Action.objects.update(outcome="done", approvers=["operator"])
    story = open_page(web.auditor, link)
    assert story.words("#action [data-outcome]") == "Undone"
    assert story.words("#review") == "Approved by reviewer."


def test_a_changed_event_is_marked_wherever_it_is_shown(web, cast):
    sealing.seal()
    added = Event.objects.filter(action="user.added").latest("pk").pk
    execute_without_triggers(f"UPDATE audit_event SET actor = 'operator' WHERE id = {added}")
    assert open_page(web.auditor, "/audit/events/").words("summary [data-proof]") == "Not as sealed"
    for page in ("events", "actions"):
        assert "not as it was sealed" in open_page(web.auditor, f"/audit/{page}/{added}/").words()


def test_each_count_is_the_number_of_rows_that_it_leads_to(web, cast, recalled):
    page = open_page(web.auditor, "/audit/")
    choices = page.html.select("[data-facet] a")
    assert len(page.html.select("[data-facet]")) == 5
    for choice in choices:
        narrowed = open_page(web.auditor, "/audit/" + choice["href"])
        assert row_count(narrowed) == int(choice.select_one(".quiet").text)


def test_a_choice_appears_in_the_box_and_a_second_click_takes_it_out(web, recalled):
    narrowed = click(search(web.auditor, "alice"), "[data-facet=outcome] a", "Undone")
    assert narrowed.values("#search")["q"] == "alice outcome:undone"
    assert click(narrowed, "[data-facet] a[aria-current]").values("#search")["q"] == "alice"


def test_counts_that_leave_older_actions_out_say_so(web, monkeypatch):
    monkeypatch.setattr("audit.search.MAX_COUNTED", 4)
    page = open_page(web.auditor, "/audit/")
    assert page.words("#total") == "At least 4 actions."
    assert "cover only the newest 4" in page.words()


@pytest.mark.parametrize("zone", ["UTC", "America/New_York", "Asia/Kathmandu"])
def test_each_bar_leads_to_as_many_rows_as_it_counts_down_to_the_minute(web, zone):
    # The clocks of New York went back in the night of the second of November.
    add_at("2019-03-01T00:00:01Z", "2025-11-02T03:59:59.5Z", "2025-11-02T04:00:01Z")
    add_at("2025-11-02T12:14:59.9Z", "2025-11-03T04:30:00Z", "2025-11-30T23:00:00Z")
    web.auditor.cookies["agentops_zone"] = zone
    page, periods = search(web.auditor, "thing.done"), []
    while "minute" not in periods:
        periods.append(page.html.select_one("#histogram")["aria-label"].split()[-1])
        bars = page.html.select("#histogram a")
        pages = [open_page(web.auditor, "/audit/" + bar["href"]) for bar in bars]
        assert list(map(row_count, pages)) == [int(bar["aria-label"].split()[0]) for bar in bars]
        page = max(pages, key=row_count)
    assert periods[0] == "year"


def test_a_preset_writes_its_dates_into_the_box(web):
    add_at((now() - timedelta(days=1)).isoformat())
    page = click(search(web.auditor, "thing.done since:2001-01-01"), ".presets a", "Yesterday")
    yesterday = (now() - timedelta(days=1)).date()
    assert page.values("#search")["q"] == f"thing.done since:{yesterday} until:{yesterday}"
    assert (row_count(page), page.words(".presets [aria-current]")) == (1, "Yesterday")


@pytest.mark.parametrize("tab", TABS)
def test_an_address_gives_the_same_rows_in_another_zone(web, tab):
    add_at("2026-03-01T01:30:00Z")
    web.auditor.cookies["agentops_zone"] = "Asia/Shanghai"
    web.operator.cookies["agentops_zone"] = "America/New_York"
    picked = {"from": "2026-03-01T09:00", "to": "2026-03-01T10:00"}
    in_shanghai = submit(open_page(web.auditor, tab), **picked)
    in_new_york = open_page(web.operator, in_shanghai.address)
    assert row_count(in_shanghai) == row_count(in_new_york) == row_count(submit(in_new_york)) == 1
    assert "Times are in Asia/Shanghai, as the address says" in in_new_york.words()


@pytest.mark.parametrize("tab", TABS)
@pytest.mark.parametrize("until", ["2026-03-01", "2026-03-01T23:59", "2026-03-01T23:59:59"])
def test_the_last_second_of_a_range_is_found_again_and_again(web, tab, until):
    add_at("2026-03-01T23:59:59.5Z", "2026-03-02T00:00:00.1Z")
    page = open_page(web.auditor, f"{tab}?since=2026-03-01&until={until}")
    assert row_count(page) == row_count(submit(page)) == row_count(submit(submit(page))) == 1


@pytest.mark.parametrize("q", ["north", "person:auditor"])
@pytest.mark.parametrize(
    ("tab", "label"), [("/audit/", "These actions"), ("/audit/events/", "CSV")]
)
def test_an_export_has_the_rows_of_its_page_each_time(web, task, q, tab, label):
    page = search(web.auditor, q, tab)
    assert [len(exported(page, label)) for _ in range(3)] == [row_count(page)] * 3


def test_a_word_does_not_find_the_exports_that_searched_for_it_unless_those_are_asked_for(
    web, task
):
    page = search(web.auditor, "north", "/audit/events/")
    exported(page, "CSV")
    assert row_count(submit(page)) == row_count(page)
    for q in ("north action:audit.exported", "north exported", "auditor exported"):
        assert row_count(submit(page, q=q)) == 1
    assert row_count(search(web.auditor, "north kind:export")) == 1


def test_an_export_keeps_a_row_of_its_page_that_has_been_paid_since(web, cast, desk):
    task = run(start(desk.pay))
    page = search(web.auditor, "acme")
    advance(1)
    decide(cast.reviewer, task)
    run(task)
    assert [row["outcome"] for row in exported(page, "These actions")] == ["done"]


def test_an_export_of_actions_has_their_outcomes(web, recalled):
    (row,) = exported(search(web.auditor, "alice"), "These actions")
    assert row["sentence"] == "Pay 1,250 USD to alice"
    assert (row["outcome"], row["amount"], row["approvers"]) == ("undone", "1250", "reviewer")


def test_an_export_is_of_what_was_searched_for_in_the_viewers_zone(web, task):
    web.auditor.cookies["agentops_zone"] = "Asia/Kathmandu"
    page = search(web.auditor, "approver:reviewer amount>50", TABS[1], since="2020-01-01T05:45")
    assert len(exported(page, "CSV")) == 3
    record = Event.objects.get(action="audit.exported")
    assert record.actor == "auditor"
    assert record.body["query"]["since"] == "2020-01-01 00:00:00+00:00"


@pytest.mark.parametrize("tab", TABS)
@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("action:approved", "action:approval.approved"),
        ("actor:review", "actor:reviewer"),
        ("approver:reveiwer", "approver:reviewer"),
        ("tool:transfers", "tool:transfer"),
        ("workflow:payy", "workflow:pay"),
    ],
)
def test_a_value_that_names_nothing_gets_the_nearest_that_does(web, task, tab, typed, meant):
    corrected = click(search(web.auditor, f"north {typed}", tab), ".suggestion a")
    assert corrected.values("#search")["q"] == f"north {meant}"
    assert row_count(corrected)


def test_a_search_that_finds_only_events_points_to_them(web):
    task = run(begin(lambda run: run.note("nothing to do")))
    assert row_count(click(search(web.auditor, f"task:{task.pk}"), ".empty a", "Some events do"))


def test_a_refresh_keeps_its_rows_and_counts_the_new_ones(web, cast, desk):
    task = run(start(desk.pay))
    refresh = search(web.auditor, "acme").html.select_one("#results")["data-refresh"]
    advance(1)
    decide(cast.reviewer, task)
    run(task)
    run(start(desk.pay))
    page = open_page(web.auditor, f"/audit/{refresh}")
    assert page.words("#actions [data-outcome]") == "Done"
    assert page.words(".newer .badge") == "1 new"


def test_a_list_that_is_behind_says_so(web, monkeypatch):
    monkeypatch.setattr(index, "MAX_BATCH", 2)
    sealing.seal()
    assert "has yet to take in the newest 6 events" in open_page(web.auditor, "/audit/").words()


def test_an_old_link_to_a_later_page_of_events_still_leads_there(web):
    cursor = search_page(SearchForm({}).query(EVERYTHING), None, 2).next
    response = web.auditor.get("/audit/", {"cursor": cursor, "q": "user"})
    assert urlsplit(response.url).path == "/audit/events/"
    assert parse_qs(urlsplit(response.url).query) == {"cursor": [cursor], "q": ["user"]}


@pytest.mark.parametrize(
    "params",
    [
        {"q": "since:0001-01-02 until:9999-12-30"},
        {"q": "until:9999-12-31", "zone": "America/New_York"},
        {"q": "since:2020-01-01", "zone": "../etc"},
        {"q": "person:( action:[ workflow:\\ tool:{,} 1e999 $" + "9" * 59},
        {"from": "soon", "to": "\x00"},
        {"cursor": "forged"},
    ],
)
def test_an_odd_search_gets_an_answer_or_its_cause(web, task, params):
    for tab in TABS:
        assert web.auditor.get(tab, params).status_code in (200, 400, 422)


def test_a_bad_query_gets_a_message_and_no_list(web):
    for url in ("/audit/", "/audit/export/"):
        response = web.auditor.get(url, {"q": "acter:x", "format": "csv"})
        assert response.status_code == 422
        assert "try actor" in response.text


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


def test_a_verification_of_a_fresh_trail_says_that_it_had_nothing_to_check(web):
    runs.step()
    told = open_page(web.auditor, "/audit/").words("#verification")
    assert told.startswith("There were no sealed events to check yet. The trail was last verified")


@pytest.mark.parametrize("zone", ["Asia/Kathmandu", "../../etc/passwd", "Asia", ""])
def test_times_are_in_the_viewers_zone_or_else_in_utc(web, zone):
    web.auditor.cookies["agentops_zone"] = zone
    expected = zone if zone == "Asia/Kathmandu" else "UTC"
    assert f"Times are in {expected}." in web.auditor.get("/audit/").text
