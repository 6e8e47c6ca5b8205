from typing import Annotated

import pytest
from pydantic import AfterValidator, BaseModel, Field

from agentops import InvalidArguments, Money, Tool, Workflow, current_step, tool
from agentops.sdk.errors import DefinitionError, Unstorable


def pay(to: str, amount: Money, urgent: bool = False) -> str:
    return to


FIVE = {"amount": "5.00", "currency": "USD"}


def test_a_tool_runs_only_in_a_workflow():
    with pytest.raises(RuntimeError, match="only a workflow"):
        Tool(pay)("acme", FIVE)
    with pytest.raises(RuntimeError, match="only inside a tool"):
        current_step()
    assert Tool(pay).fn("acme", FIVE) == "acme"


def test_input_has_defaults_and_the_proposal_does_not():
    signature = Tool(pay).signature
    given = signature.bind(("acme",), {"amount": Money("5.00", "usd")})
    assert signature.proposal(given) == {"to": "acme", "amount": FIVE}
    assert signature.input(given) == {"to": "acme", "amount": FIVE, "urgent": False}


def test_a_default_inside_a_model_is_not_part_of_the_proposal():
    class Order(BaseModel):
        item: str
        count: int = 1

    def place(order: Order): ...

    assert Tool(place).signature.proposal({"order": Order(item="a")}) == {"order": {"item": "a"}}


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"to": "a"}, "'amount' is missing"),
        ({"to": "a", "amont": FIVE}, "Did you mean 'amount'"),
        ({"to": 7, "amount": FIVE}, "argument 'to': Input should be a valid string"),
    ],
)
def test_wrong_arguments_name_the_cause(given, cause):
    with pytest.raises(InvalidArguments, match=cause):
        Tool(pay).signature.input(given)


def test_a_validator_that_keeps_changing_the_value_is_refused():
    def charge(cents: Annotated[int, AfterValidator(lambda value: value * 100)]): ...

    with pytest.raises(InvalidArguments, match="twice"):
        Tool(charge).signature.input({"cents": 5})


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"effect": "idempotant"}, "Did you mean 'idempotent'"),
        ({"category": "x"}, "unknown category"),
        ({"irreversable": True}, "Did you mean 'irreversible'"),
        ({"amount": "total"}, "unknown amount argument 'total'"),
        ({"summary": "Pay {payee.name}"}, "unknown summary argument 'payee'"),
        ({"timeout": "30s"}, "timeout must be seconds"),
        ({"timeout": 0}, "more than zero"),
        ({"effect": "read", "category": "user_output"}, "cannot be a read"),
        ({"retry": 3}, "must be a Retry"),
    ],
)
def test_wrong_options_name_the_cause(options, cause):
    with pytest.raises(DefinitionError, match=cause):
        Tool(pay, **options)


def test_two_functions_cannot_share_a_name():
    tool(name="sdk.shared")(pay)
    with pytest.raises(DefinitionError, match="Both"):
        tool(name="sdk.shared")(lambda: None)


def test_a_workflow_is_a_plain_function_of_a_run():
    async def waits(run): ...

    with pytest.raises(DefinitionError, match="plain def"):
        Workflow(waits)
    with pytest.raises(DefinitionError, match="first parameter"):
        Workflow(lambda: None, name="empty")


def test_the_sentence_treats_arguments_as_text():
    declared = Tool(pay, summary="Pay {amount} to {to}")
    assert declared.sentence({"to": "{amount}", "amount": FIVE}) == "Pay 5.00 USD to {amount}"


def test_a_sentence_that_does_not_fit_falls_back_to_the_call():
    declared = Tool(pay, summary="Pay {to.name}")
    assert declared.sentence({"to": "a", "amount": FIVE}).startswith('pay(to="a", amount=')


@pytest.mark.parametrize("kind", ["alias", "validation_alias", "serialization_alias"])
def test_a_result_with_an_alias_comes_back_the_same(kind):
    class Invoice(BaseModel, validate_by_name=True):
        already_paid: bool = Field(False, **{kind: "alreadyPaid"})

    def fetch() -> Invoice: ...

    signature = Tool(fetch).signature
    assert signature.decode_result(signature.encode_result(Invoice(already_paid=True))).already_paid


def test_a_result_that_would_come_back_changed_is_refused():
    def total() -> Annotated[float, AfterValidator(lambda cents: cents / 100)]: ...

    with pytest.raises(Unstorable, match="different value"):
        Tool(total).signature.encode_result(1250)


def test_no_error_in_a_summary_escapes():
    class Line(BaseModel):
        unit_price = property(lambda self: 1 / 0)

    def order(line: Line): ...

    assert Tool(order, summary="{line.unit_price}").sentence({"line": {}}) == "order(line={})"
