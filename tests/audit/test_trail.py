import json

import pytest
from django.db import DatabaseError, connection, transaction
from pydantic import BaseModel, Field

from agentops import Money, Permanent, tool, workflow
from agentops.accounts import tokens, users
from agentops.accounts.callers import THE_SERVER
from agentops.engine import admission
from agentops.guards import kill_switch
from agentops.tasks.models import Attempt, Step
from audit import sealing, trail
from audit.actors import SERVER
from audit.models import Event
from audit.redact import masked
from tests.audit.conftest import found
from tests.driving import (
    Desk,
    Pause,
    begin,
    decide,
    in_thread,
    pending,
    run,
    run_all,
    start,
    start_calling,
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


@pytest.mark.parametrize(
    "secret",
    [
        {"headers": [{"Authorization": "s3cr3t"}]},
        {"db_password": "s3cr3t", "echo": "it was s3cr3t"},
        {"apiKey": {"live": "s3cr3t"}},
        "postgres://app:s3cr3t@db/main",
        "GET /v1?page=2&access_token=s3cr3t failed",
        "sent Bearer s3cr3t0123456789",
        "{'password': 'my s3cr3t'}",
        "Login(password='s3cr3t')",
        "X-Api-Key: s3cr3t",
        "Authorization: Token s3cr3t",
        "sk-" + "s3cr3t" * 4,
    ],
    ids=str,
)
def test_secrets_that_no_tool_has_declared_are_masked_too(cast, secret):
    def refuse(given):
        raise Permanent(f"cannot use {given}")

    run(start_calling(tool(name="refuse", effect="read")(refuse), given=secret))
    if isinstance(secret, str):
        kill_switch.trip(cast.operator, secret)
    assert "s3cr3t" not in json.dumps(list(Event.objects.values_list("body", "search")))


def test_ordinary_text_is_not_taken_for_a_secret():
    body = {
        "input": {
            "page_token": "abcd",
            "tokens": 12345,
            "text": "Basic economy at https://a.example:80/x?y=1",
        }
    }
    assert masked(body) == body


@pytest.mark.parametrize("declined", [False, True])
def test_a_redacted_value_reaches_the_reviewer_and_the_tool_but_never_the_trail(cast, declined):
    card, charged = "4000123412341234", []

    @tool(redact=["card"], summary="Charge {payment}")
    def charge(payment: dict) -> str:
        charged.append(payment["card"])
        if declined:
            raise Permanent(f"{card} is blocked")
        return f"charged {card}"

    @workflow
    def checkout(run, card: str):
        with run.because(f"{card} is on file"):
            return charge({"card": card, "shop": "north"})

    task = run(start(checkout, card=card))
    assert pending(task).subject["args"]["payment"]["card"] == card
    decide(cast.reviewer, task, comment=f"I checked {card}")
    assert (run(task).is_final, charged) == (True, [card])
    stored = json.dumps(list(Event.objects.values_list("body", "search")))
    assert card not in stored
    assert "north" in stored


@pytest.mark.parametrize("name", ["card_number", "cardNumber"])
def test_a_secret_is_masked_under_its_aliases_in_quotes_and_in_later_events(name):
    class Card(BaseModel):
        card_number: str = Field(alias="cardNumber")

    @tool(effect="read", redact=[name])
    def fetch() -> Card:
        return Card(cardNumber="fetched\\é")

    @tool(effect="read")
    def refuse(note: str):
        raise Permanent(f"bad {note!r} {json.dumps(note)}")

    @workflow
    def flow(run, raw: dict):
        number = fetch().card_number
        with run.because(f"checked {raw['cardNumber']}"), run.optional("check"):
            refuse(number)
        return number

    assert run(start(flow, raw={"cardNumber": "given"})).state == "completed"
    stored = json.dumps(list(Event.objects.values_list("body", "search")))
    assert "fetched" not in stored
    assert "given" not in stored


def test_the_sentence_that_was_approved_can_be_found(cast):
    decide(cast.reviewer, run(start(Desk().pay)))
    assert len(found(q='"Pay 90 USD to acme" actor:reviewer')) == 1


def test_secrets_stay_masked_from_parent_to_child_and_back():
    fetch = tool(name="fetch", effect="read", redact=["card"])(lambda: {"card": "parents-card"})

    @tool(effect="read")
    def charge(card: str, cvv: str):
        raise Permanent(f"{card} with {cvv} is refused")

    child = workflow(name="child")(lambda run, note: charge("childs-card", "737"))
    task = run_all(begin(lambda run: run.join([run.spawn(child, {"note": fetch()["card"]})])))
    assert "childs-card with 737" in task.error
    assert not Event.objects.filter(search__regex="s-card|with 737")


def test_a_secret_does_not_spoil_an_amount():
    options = {
        "category": "internal",
        "redact": ["pin"],
        "amount": lambda **a: Money(a["total"], "USD"),
    }
    run(start_calling(tool(name="pay", **options)(lambda total, pin: None), total=7500, pin="500"))
    assert Event.objects.get(action="attempt.succeeded").amount == 7500
