import pytest

from agentops import Money, Tool, Workflow
from agentops.sdk.errors import DefinitionError


def pay(to: str, amount: Money) -> Money: ...


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"unique": "too"}, "Did you mean 'to'"),
        ({"unique": "to", "effect": "read"}, "unique is for tools with an effect"),
        ({"last_good": 60}, "last_good is for reads"),
        ({"loop_threshold": 1}, "must be 3 to"),
        ({"fallback": [pay]}, "a list of tools"),
        ({"fallback": [Tool(lambda to: None)]}, "has to take its argument 'amount'"),
        ({"fallback": [Tool(lambda to, amount, iban: None)]}, "unknown argument 'iban'"),
    ],
)
def test_a_wrong_tool_option_names_the_cause(options, cause):
    with pytest.raises(DefinitionError, match=cause):
        Tool(pay, **options)


@pytest.mark.parametrize(
    ("options", "hook", "fn", "cause"),
    [
        ({}, "check", lambda amont: None, "Did you mean 'amount'"),
        ({}, "refresh", lambda to: None, "takes no arguments"),
        ({"effect": "read"}, "verify", lambda: None, "no outcome to verify"),
        ({}, "compensate", lambda to, amount: None, "first parameter takes the result"),
        ({}, "compensate", lambda result, payee: None, "unknown argument 'payee'"),
        ({"irreversible": True}, "compensate", lambda result: None, "is irreversible"),
    ],
)
def test_a_wrong_hook_names_the_cause(options, hook, fn, cause):
    with pytest.raises(DefinitionError, match=cause):
        getattr(Tool(pay, **options), hook)(fn)


def test_a_compensation_without_annotations_gets_the_types_of_its_tool():
    undo = Tool(pay, effect="idempotent").compensate(lambda charged, amount: None)
    five = {"amount": "5", "currency": "USD"}
    given = undo.signature.decode({"charged": five, "amount": five})
    assert (undo.effect, set(given.values())) == ("idempotent", {Money("5", "USD")})


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"schedule": "every day"}, "a cron line such as"),
        ({"schedule": "0 0 31 2 *"}, "a cron line such as"),
        ({"schedule": "0 7 * * *", "timezone": "Europe/Berln"}, "Did you mean 'Europe/Berlin'"),
        ({"timezone": "UTC"}, "go with a schedule"),
        ({"max_step": 5}, "Did you mean 'max_steps'"),
        ({"max_steps": 0}, "whole number from 1"),
        ({"timeout": 0}, "more than zero"),
    ],
)
def test_a_wrong_workflow_option_names_the_cause(options, cause):
    with pytest.raises(DefinitionError, match=cause):
        Workflow(lambda run: None, **options)


def test_a_scheduled_workflow_needs_no_input():
    with pytest.raises(DefinitionError, match="'city' needs a default"):
        Workflow(lambda run, city: None, schedule="0 7 * * *")
