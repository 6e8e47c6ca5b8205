import pytest
from django.db import DatabaseError, connection, transaction

from agentops import workflow
from agentops.accounts import tokens, users
from agentops.accounts.callers import THE_SERVER
from agentops.engine import admission
from agentops.tasks.models import Attempt, Step
from audit import sealing, trail
from audit.actors import SERVER
from audit.models import Event
from tests.audit.conftest import found
from tests.driving import (
    Desk,
    Pause,
    decide,
    in_thread,
    run,
    start,
)

pytestmark = pytest.mark.usefixtures("db")


@transaction.atomic
def append(action, then=lambda: None):
    trail.append(action, SERVER, {})
    then()


@pytest.mark.parametrize(
    "statement", ["UPDATE {} SET {} = DEFAULT", "DELETE FROM {}", "TRUNCATE {}"]
)
@pytest.mark.parametrize("names", ["event actor", "leaf at", "node hash", "seal note"])
def test_the_trail_cannot_be_changed(statement, names):
    append("first")
    with pytest.raises(DatabaseError, match="append-only"), connection.cursor() as cursor:
        cursor.execute(statement.format(*f"audit_{names}".split()))
    assert Event.objects.get().actor == "server"


def test_an_event_needs_the_transaction_of_its_change():
    with pytest.raises(RuntimeError, match="transaction"):
        trail.append("loose", SERVER, {})


def test_an_attempt_without_its_event_is_not_admitted(monkeypatch):
    desk = Desk(category="internal")
    prepare = admission.prepare

    def with_a_broken_event(*given):
        fields = prepare(*given)
        return fields | {"event": fields["event"] | {"search": None}}

    monkeypatch.setattr(admission, "prepare", with_a_broken_event)
    assert 'column "search"' in run(start(desk.pay)).waiting_note
    assert (desk.paid, Step.objects.count(), Attempt.objects.count()) == ([], 0, 0)


def test_an_event_that_commits_out_of_order_is_still_sealed_and_taken():
    pause = Pause()
    slow = in_thread(append, "earlier", pause)
    pause.reached.wait()
    append("later")
    sealing.seal()
    assert [event.action for event in trail.take_sealed("reader", 10)] == ["later"]
    pause.end()
    slow.result()
    sealing.seal()
    assert [event.action for event in trail.take_sealed("reader", 10)] == ["earlier"]
    assert trail.take_sealed("reader", 10) == []


def test_an_attempt_says_who_what_why_and_with_what_result(cast):
    desk = Desk()

    def flow(run):
        with run.because("it is due"):
            desk.pay(run)

    task = run(start(workflow(name="flow")(flow), cast.agent, on_behalf_of="operator"))
    decide(cast.reviewer, task)
    run(task)
    started, ended = (
        Event.objects.get(action=f"attempt.{v}").body for v in ("started", "succeeded")
    )
    assert (started["reasoning"], started["rules"]) == ("it is due", ["category external_action"])
    assert ended.pop("duration_ms") > 0
    money = {"amount": "90", "currency": "USD"}
    assert ended == {
        "step": 1,
        "type": "tool",
        "effect": "once",
        "attempt": 1,
        "workflow": "flow",
        "input": {"to": "acme", "amount": money},
        "amount": money,
        "summary": "Pay 90 USD to acme",
        "output": "receipt-1",
        "idempotency_key": desk.keys[0],
        "makers": ["agent", "operator"],
        "on_behalf_of": "operator",
        "approved_by": ["reviewer"],
        "policy_version": 0,
    }


def test_a_change_of_roles_has_its_before_and_a_request_has_its_token(cast, client):
    users.change(THE_SERVER, "agent", roles=["operator"])
    changed = Event.objects.get(action="user.changed").body
    assert (changed["before"]["roles"], changed["roles"]) == (["agent"], ["operator"])
    headers = {"Authorization": f"Bearer {tokens.create(THE_SERVER, cast.agent.user)}"}
    client.post("/api/v1/kill-switch/trip", {"reason": "x"}, "application/json", headers=headers)
    created, used = (
        Event.objects.get(action=a).body for a in ("token.created", "kill_switch.tripped")
    )
    assert used["token_id"] == created["created"]


def test_the_sentence_that_was_approved_can_be_found(cast):
    decide(cast.reviewer, run(start(Desk().pay)))
    assert len(found(q='"Pay 90 USD to acme" actor:reviewer')) == 1
