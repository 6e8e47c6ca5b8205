"""A release or a reset that names a trip leaves a later one in force."""

import re

import pytest
from django.core.management import CommandError, call_command

from agentops.guards import breakers, kill_switch
from tests.api.conftest import detail
from tests.driving import Desk

BREAKER = "/breakers/tool/transfer"


@pytest.fixture
def maintenance(api, settings):
    """The id of a trip that one operator can release alone."""
    settings.AGENTOPS_SINGLE_PERSON = True
    return api.operator.post("/kill-switch/trip", {"reason": "maintenance"}).json()["trip"]


@pytest.fixture
def breaker_trip(api):
    Desk()
    answer = api.operator.post(f"{BREAKER}/trip", {"reason": "maintenance"})
    return answer.json()["items"][0]["trip"]


def release(api, **trip):
    return api.operator.post("/kill-switch/release", {"reason": "done"} | trip)


def test_a_release_of_the_trip_in_force_goes_through(api, maintenance):
    assert release(api, trip=maintenance).json()["halted"] is False


def test_a_release_of_an_earlier_trip_is_refused(api, cast, maintenance):
    kill_switch.trip(cast.maker, "fraud")
    assert "fraud" in detail(release(api, trip=maintenance), 409)
    assert kill_switch.current().reason == "fraud"


def test_a_release_that_names_no_trip_lifts_the_one_in_force(api, cast, maintenance):
    kill_switch.trip(cast.maker, "fraud")
    assert release(api).json()["halted"] is False


def test_a_release_of_an_earlier_trip_asks_no_second_operator(api, cast, maintenance, settings):
    settings.AGENTOPS_SINGLE_PERSON = False
    kill_switch.trip(cast.maker, "fraud")
    release(api, trip=maintenance)
    assert api.operator.get("/kill-switch").json()["approval"] is None


def test_a_request_to_release_cannot_be_approved_after_a_later_trip(
    api, cast, maintenance, settings
):
    settings.AGENTOPS_SINGLE_PERSON = False
    request = release(api, trip=maintenance).json()["approval"]
    kill_switch.trip(cast.maker, "fraud")
    decision = {"decision": "approve", "digest": request["digest"]}
    assert api.maker.post(f"/approvals/{request['id']}/decisions", decision).status_code == 409
    assert kill_switch.current().reason == "fraud"


def test_the_command_releases_only_the_trip_that_it_names(db, capsys):
    call_command("halt", "--reason", "maintenance")
    call_command("halt", "--reason", "fraud")
    earlier, later = re.findall(r"--trip (\S+)", capsys.readouterr().out)
    with pytest.raises(CommandError, match="fraud"):
        call_command("release", "--reason", "done", "--trip", earlier)
    call_command("release", "--reason", "done", "--trip", later)
    assert kill_switch.current() is None


def test_a_reset_of_the_latest_trip_goes_through(api, breaker_trip):
    api.operator.post(f"{BREAKER}/reset", {"reason": "done", "trip": breaker_trip})
    assert not breakers.open_breakers()


def test_a_reset_of_an_earlier_trip_is_refused(api, cast, breaker_trip):
    breakers.trip(cast.maker, "tool", "transfer", "fraud")
    answer = api.operator.post(f"{BREAKER}/reset", {"reason": "done", "trip": breaker_trip})
    assert "fraud" in detail(answer, 409)
    assert breakers.open_breakers()


def test_a_reset_form_that_was_shown_before_a_later_trip_is_refused(cast, client, breaker_trip):
    client.force_login(cast.operator.user)
    shown = re.search(r'name="trip" value="(.+?)"', client.get("/controls/").text)[1]
    breakers.trip(cast.maker, "tool", "transfer", "fraud")
    form = {"action": "reset", "breaker": "tool transfer", "reason": "done", "trip": shown}
    assert "Nothing was done" in client.post("/controls/breaker/", form, follow=True).text
    assert breakers.open_breakers()


def test_the_command_resets_only_the_trip_that_it_names(breaker_trip, capsys):
    call_command("breaker", "trip", "tool", "transfer", "--reason", "fraud")
    later = re.search(r"\(trip (\S+)\)", capsys.readouterr().out)[1]
    reset = ["breaker", "reset", "tool", "transfer", "--reason", "done", "--trip"]
    with pytest.raises(CommandError, match="fraud"):
        call_command(*reset, breaker_trip)
    call_command(*reset, later)
    assert not breakers.open_breakers()
