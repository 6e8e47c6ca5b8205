"""A planted secret hides neither the payee nor the amount in any event about a payment."""

import json

import pytest

from agentops import Money, Permanent, tool
from agentops.accounts.callers import THE_SERVER
from agentops.tasks.submit import submit
from audit.models import Event
from tests.driving import Desk, begin, decide, run, start_calling

pytestmark = pytest.mark.usefixtures("db")


@pytest.mark.parametrize("decision", ["approve", "reject"])
def test_the_request_and_the_decision_name_the_payee(cast, decision):
    desk = Desk()
    task = run(submit(THE_SERVER, desk.pay.name, {}, metadata={"token": "acme"}))
    decide(cast.reviewer, task, decision, comment="I looked")
    run(task)
    events = Event.objects.filter(tool="transfer")
    assert {event.body["input"]["to"] for event in events} == {"acme"}
    assert events.get(action="approval.requested").body["summary"] == "Pay 90 USD to acme"


def amount_in_the_trail(redact, **arguments):
    @tool(category="internal", redact=redact, amount=lambda total, memo: Money(total, "USD"))
    def pay(total: int, memo: dict) -> None: ...

    run(start_calling(pay, **arguments))
    return Event.objects.get(action="attempt.succeeded").body["amount"]


@pytest.mark.parametrize("name", ["token", "card"])
def test_a_secret_that_only_equals_the_amount_does_not_hide_it(name):
    shown = amount_in_the_trail(["card"], total=9000, memo={name: "9000"})
    assert shown == {"amount": "9000", "currency": "USD"}


def test_an_amount_that_is_taken_from_a_redacted_argument_is_masked():
    assert amount_in_the_trail(["total"], total=9000, memo={}) == "[redacted]"


def test_the_error_of_a_check_is_stored_without_its_url():
    pay = tool(name="pay", category="internal")(lambda: None)

    @pay.check
    def refuse():
        raise Permanent("https://bank.example/s3cr3t said no")

    task = run(begin(lambda run: pay()))
    assert "https://bank.example/[redacted] said no" in task.steps.get().error
    assert "s3cr3t" not in json.dumps([task.error, task.report])
