import json

import pytest
from django.db import DatabaseError, connection, transaction
from pydantic import BaseModel, Field

from agentops import Permanent, tool, workflow
from agentops.engine import hot_path
from agentops.tasks.models import Attempt, Step
from audit import trail
from audit.actors import SERVER
from audit.models import Event
from audit.search import Search
from tests.driving import Desk, Pause, decide, in_thread, pending, run, start

pytestmark = pytest.mark.usefixtures("db")


@transaction.atomic
def append(action, then=lambda: None):
    trail.append(action, SERVER, {})
    then()


@pytest.mark.parametrize(
    "statement",
    ["UPDATE audit_event SET actor = 'x'", "DELETE FROM audit_event", "TRUNCATE audit_event"],
)
def test_events_cannot_be_changed(statement):
    append("first")
    with pytest.raises(DatabaseError, match="append-only"), connection.cursor() as cursor:
        cursor.execute(statement)
    assert Event.objects.get().actor == "server"


def test_an_event_needs_the_transaction_of_its_change():
    with pytest.raises(RuntimeError, match="transaction"):
        trail.append("loose", SERVER, {})


def test_an_attempt_without_its_event_is_not_admitted(monkeypatch):
    desk = Desk(category="internal")
    monkeypatch.setattr(hot_path, "search_text", lambda *_: None)
    assert 'column "search"' in run(start(desk.pay)).waiting_note
    assert (desk.paid, Step.objects.count(), Attempt.objects.count()) == ([], 0, 0)


def test_an_event_that_commits_out_of_order_is_still_taken():
    pause = Pause()
    slow = in_thread(append, "earlier", pause)
    pause.reached.wait()
    append("later")
    assert [event.action for event in trail.take_pending(10)] == ["later"]
    pause.end()
    slow.result()
    assert [event.action for event in trail.take_pending(10)] == ["earlier"]
    assert trail.take_pending(10) == []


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
    assert Search({"q": '"Pay 90 USD to acme" actor:reviewer'}).events().get()
