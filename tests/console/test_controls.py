import pytest

from agentops import Money
from agentops.guards import kill_switch
from agentops.health import latency
from agentops.tasks import heartbeats
from tests.driving import Desk, decide, run, set_policy, start
from tests.pages import open_page


def test_a_trip_shows_on_every_page_until_it_is_released(web):
    web.operator.post("/controls/trip/", {"reason": "duplicates at the bank"})
    for page in ("/", "/approvals/", "/tasks/", "/controls/", "/audit/"):
        text = web.auditor.get(page).text
        assert "duplicates at the bank" in text
        assert "<title>HALTED" in text
    form = {"reason": "ok", "trip": kill_switch.current().trip}
    page = web.operator.post("/controls/release/", form).url
    assert "A release waits for a second operator" in web.auditor.get("/").text
    digest = web.maker.get(page).context["approval"].digest
    web.maker.post(page, {"decision": "approve", "digest": digest})
    assert "HALTED" not in web.auditor.get("/").text


def test_a_get_a_blank_reason_or_the_wrong_role_trips_nothing(web):
    assert web.operator.get("/controls/trip/", {"reason": "x"}).status_code == 405
    assert web.reviewer.post("/controls/trip/", {"reason": "x"}).status_code == 403
    assert "Not halted" in web.operator.post("/controls/trip/", {"reason": " "}, follow=True).text
    assert kill_switch.current() is None


def test_a_stale_release_is_refused(cast, web):
    kill_switch.trip(cast.maker, "newer")
    response = web.operator.post("/controls/release/", {"reason": "ok", "trip": "1"}, follow=True)
    assert "Not released" in response.text
    assert kill_switch.current()


def test_pages_warn_of_a_missing_part(web):
    heartbeats.beat("clock")
    page = web.reviewer.get("/").text
    assert "No worker is running" in page
    assert "No clock is running" not in page


@pytest.mark.parametrize(
    ("address", "status"),
    [
        ("/nothing/", 404),
        ("/tasks/?state=odd", 400),
        ("/people/", 403),
        ("/controls/trip/", 405),
        ("/catalogue/", 500),
        ("/account/2fa/", 200),
    ],
)
def test_an_error_page_or_an_account_page_has_the_switch_too(web, monkeypatch, address, status):
    monkeypatch.setattr(latency, "tool_latencies", lambda teams: 1 / 0)
    web.operator.raise_request_exception = False
    page = open_page(web.operator, address)
    assert page.status == status
    assert page.has("form#trip")
    # It keeps its banners fresh from a page that its user may open.
    assert page.html.select_one("#refresher")["data-source"] == "/frame/"


def test_an_error_page_needs_no_sign_in(db, client):
    assert client.get("/nothing/").status_code == 404


def test_only_an_operator_with_a_reason_trips_a_breaker(web):
    Desk()
    form = {"action": "trip", "breaker": "tool transfer", "reason": "<i>odd"}
    assert web.reviewer.post("/controls/breaker/", form).status_code == 403
    assert web.operator.get("/controls/breaker/", form).status_code == 405
    blank = web.operator.post("/controls/breaker/", form | {"reason": ""}, follow=True)
    assert "Nothing was done" in blank.text
    assert "All 5 breakers are closed" in blank.text
    web.operator.post("/controls/breaker/", form)
    for page in ("/", "/controls/"):
        assert "Tripped by operator: &lt;i&gt;odd" in web.reviewer.get(page).text


def test_limits_show_as_used_and_remaining(web):
    set_policy("""
        limits:
          - {name: daily, amount: 1000 USD, per: day}
          - {name: each, amount: 500 USD, per: day, by: to}
    """)
    desk = Desk(category="internal")
    for to in ("a", "b", "B"):
        run(start(desk.pay, to=to, amount=Money("90.10", "USD")))
    page = web.auditor.get("/controls/").text
    for figure in ("270.30 USD", "729.70 USD", "180.20 USD", "319.80 USD"):
        assert figure in page


def test_a_release_first_shows_what_will_start_to_both_operators(web, desk, cast):
    tasks = [run(start(desk.pay, cast.agent, to=to)) for to in ("acme", "apex", "birch")]
    kill_switch.trip(cast.operator, "drill")
    for task in tasks[:2]:
        decide(cast.reviewer, task)
        run(task)
    asked = web.operator.post(
        "/controls/release/", {"reason": "over", "trip": kill_switch.current().trip}
    )
    for page in (web.operator.get("/controls/release/"), web.maker.get(asked.url)):
        assert all(text in page.text for text in ("2 held tasks", "180 USD", "Pay 90 USD to acme"))
        assert "birch" not in page.text
