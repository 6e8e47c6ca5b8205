from agentops.guards import kill_switch
from agentops.tasks import heartbeats


def test_a_trip_shows_on_every_page_until_it_is_released(web):
    web.operator.post("/controls/trip/", {"reason": "duplicates at the bank"})
    for page in ("/", "/approvals/", "/tasks/", "/controls/", "/audit/"):
        text = web.auditor.get(page).text
        assert "duplicates at the bank" in text
        assert "<title>HALTED" in text
    web.operator.post("/controls/release/", {"reason": "ok", "trip": kill_switch.current().trip})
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


def test_an_error_page_has_the_switch_too(web, client):
    assert "Halt all agents" in web.operator.get("/nothing/").text
    assert client.get("/nothing/").status_code == 404
