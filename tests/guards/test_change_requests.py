import pytest
from django.core.exceptions import PermissionDenied, ValidationError
from django.core.management import CommandError, call_command
from django.db import transaction

from agentops.accounts import users
from agentops.accounts.callers import THE_SERVER
from agentops.engine import decisions
from agentops.exceptions import Conflict
from agentops.guards import change_requests, kill_switch
from agentops.guards.policy import versions
from audit.models import Event
from tests.driving import Desk, in_thread, run, set_policy, start, until_blocked, usd

ALLOW = "rules: [{name: small, match: {amount_at_most: 50 USD}, then: allow}]\n"


def decide(caller, approval, choice="approve"):
    return decisions.decide(caller, approval, choice, digest=approval.digest, comment="so")


def test_a_policy_is_in_force_only_once_a_second_operator_agrees(cast):
    asked = change_requests.propose_policy(cast.maker, ALLOW, "fewer reviews")
    assert change_requests.propose_policy(cast.maker, ALLOW, "fewer reviews") == asked
    for who in (cast.maker, cast.reviewer):
        with pytest.raises(PermissionDenied):
            decide(who, asked)
    assert versions.current().number == 0
    decide(cast.operator, asked)
    assert versions.current() == versions.Version(1, ALLOW)
    event = Event.objects.get(action="policy.applied")
    assert (event.actor, event.body["proposed_by"]) == ("operator", "maker")
    assert (event.body["before"], event.body["after"]) == (versions.DEFAULT_SOURCE, ALLOW)


def test_a_rejected_or_bad_policy_changes_nothing(cast):
    decide(cast.operator, change_requests.propose_policy(cast.maker, ALLOW, "so"), "reject")
    with pytest.raises(ValidationError, match="Line 1"):
        change_requests.propose_policy(cast.maker, "rule: []", "so")
    with pytest.raises(PermissionDenied):
        change_requests.propose_policy(cast.reviewer, ALLOW, "so")
    assert versions.current().number == 0


def test_of_two_changes_approved_at_once_the_second_has_lapsed(cast):
    first = change_requests.propose_policy(cast.maker, ALLOW, "so")
    second = change_requests.propose_policy(cast.operator, "min_confidence: 0.9", "so")
    with transaction.atomic():
        decide(cast.operator, first)
        loser = in_thread(decide, cast.maker, second)
        until_blocked()
    with pytest.raises(Conflict, match="withdrawn"):
        loser.result()
    with pytest.raises(Conflict, match="Start from version 1"):
        change_requests.propose_policy(cast.operator, "min_confidence: 0.9", "so", replaces=0)


def test_a_change_shows_which_past_calls_it_would_have_decided_differently(cast):
    desk = Desk(category="internal")
    for to, amount in [("a", 10), ("a", 20), ("b", 30), ("a", 45)]:
        run(start(desk.pay, to=to, amount=usd(amount)))
    source = """
        rules: [{name: new, match: {first_seen: to}, then: review, stages: {group: finance}}]
        limits: [{name: daily, amount: 100 USD, per: day, over: deny}]
    """
    preview = change_requests.propose_policy(cast.maker, source, "so").subject["preview"]
    assert [
        (each["summary"], each["was"], each["would_be"]) for each in preview["differences"]
    ] == [
        ("Pay 45 USD to a", "allow", "deny"),
        ("Pay 30 USD to b", "allow", "review (1 from finance)"),
        ("Pay 10 USD to a", "allow", "review (1 from finance)"),
    ]
    assert preview["calls"] == 4
    assert "-min_confidence: 0.7" in preview["diff"]


def test_a_release_lapses_on_a_newer_trip(cast):
    kill_switch.trip(cast.operator, "drill")
    asked = change_requests.request_release(cast.operator, "over")
    assert change_requests.request_release(cast.operator, "over") == asked
    kill_switch.trip(cast.operator, "this one is real")
    with pytest.raises(Conflict, match="withdrawn"):
        decide(cast.maker, asked)
    assert kill_switch.current()


def test_the_only_operator_releases_alone(cast):
    users.change(THE_SERVER, "maker", active=False)
    kill_switch.trip(cast.operator, "drill")
    assert change_requests.request_release(cast.operator, "over") is None
    assert kill_switch.current() is None
    assert Event.objects.get(action="kill_switch.released").body["only_operator"]


def test_the_commands_need_no_second_person(db, tmp_path, capsys):
    file = tmp_path / "policy.yaml"
    file.write_bytes(ALLOW.replace("match: {", "match: {tool: gone, ").encode("utf-8-sig"))
    for verb, said, number in [
        ("check", "Warning: Line 1: there is no tool 'gone'", 0),
        ("diff", "+rules:", 0),
        ("apply", "Version 1 is in force", 1),
        ("apply", "already", 1),
    ]:
        call_command("policy", verb, str(file))
        assert said in capsys.readouterr().out
        assert versions.current().number == number
    call_command("policy", "show")
    assert capsys.readouterr().out == file.read_text("utf-8-sig")

    file.write_text("rules: nothing")
    for path, cause in [(file, "Line 1: rules: expected a list"), (tmp_path, "cannot be read")]:
        with pytest.raises(CommandError, match=cause):
            call_command("policy", "apply", str(path))
    assert set_policy(ALLOW).number == 2
