"""The fields for editing a call. test_start.py has those for starting a task."""

from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Annotated, Any, Literal
from zoneinfo import ZoneInfo

import pytest
from pydantic import Field

from agentops import Money, tool
from agentops.agents.outside.call_protocol import propose
from tests.driving import Desk, decide, pending, run, start, start_calling, usd
from tests.pages import open_page, open_request


@dataclass
class Line:
    item: str
    price: Money
    count: Annotated[int, Field(gt=0)] = 1


ARGS = {
    "to": " 007\u202e\r\n",
    "amount": usd("90.50"),
    "speed": "slow",
    "urgent": False,
    "on": date(2030, 1, 1),
    "at": datetime(2030, 1, 1, 9, 0, 0, 250, tzinfo=UTC),
    "rate": Decimal("1.250"),
    "tags": ["é"],
    "lines": [Line("pen", usd(2)), Line("ink", usd(3))],
    "note": None,
}


@pytest.fixture
def task(cast):
    @tool(amount="amount")
    def send(
        to: str,
        amount: Money,
        speed: Literal["slow", "fast"],
        urgent: bool,
        on: date,
        at: datetime,
        rate: Decimal,
        tags: list[str],
        lines: list[Line],
        note: str | None,
    ):
        """Send an order.

        Args:
            to: Payee
            on: The day on which the bank is to send it, at the earliest.
        """

    return run(start_calling(send, **ARGS))


def edit(client, task, typed):
    fields = {f"args.{name}": text for name, text in typed.items()}
    return open_request(client, task).send(fields, decision="edit")


def test_the_fields_follow_the_annotations(web, task):
    page = open_request(web.reviewer, task)
    assert page.words("select[name='args.speed']") == "slow fast"
    assert page.words(".field:has([type=radio][name='args.urgent'])") == "Urgent Yes No"
    assert page.has("[type=date][name='args.on']")
    assert page.has("[type=datetime-local][name='args.at']")
    assert page.values()["args.amount"] == "90.50"
    assert page.values()["args.amount:currency"] == "USD"
    assert page.values()["args.lines.1.item"] == "ink"


def test_a_short_description_is_the_label_and_a_long_one_is_help(web, task):
    page = open_request(web.reviewer, task)
    assert page.words("label[for='id_args.to']") == "Payee"
    assert page.words(".field:has([name='args.on'])").startswith("On The day on which")


def test_a_form_that_was_left_alone_approves_the_call_as_it_is(web, task):
    before = pending(task)
    page = open_request(web.reviewer, task)
    # A browser leaves out seconds that are zero.
    done = page.send({"args.at": "2030-01-01T09:00"}, decision="approve")
    assert "Approved" in done.words("#panel")
    assert run(task).steps.get().input == before.args


@pytest.mark.parametrize(
    ("typed", "name", "value"),
    [
        ({"to": "123"}, "to", "123"),
        ({"amount": "usd 1,200.5"}, "amount", {"amount": "1200.5", "currency": "USD"}),
        ({"amount": "700"}, "amount", {"amount": "700", "currency": "USD"}),
        ({"amount:currency": "eur"}, "amount", {"amount": "90.50", "currency": "EUR"}),
        ({"speed": "fast"}, "speed", "fast"),
        ({"urgent": "true"}, "urgent", True),
        ({"on": "2030-02-01"}, "on", "2030-02-01"),
        ({"at": "2030-01-01T10:30"}, "at", "2030-01-01T10:30:00Z"),
        ({"rate": "1,000.10"}, "rate", "1000.10"),
        ({"tags": ""}, "tags", []),
        ({"tags": "a\r\n\r\n 12 "}, "tags", ["a", "12"]),
        ({"note": "12"}, "note", "12"),
    ],
)
def test_only_the_field_that_was_changed_changes(web, task, typed, name, value):
    before = pending(task).args
    edit(web.reviewer, task, typed)
    assert pending(task).args == before | {name: value}


def test_one_part_of_a_list_of_records_is_changed(web, task):
    expected = pending(task).args
    expected["lines"][1]["price"]["amount"] = "4.50"
    edit(web.reviewer, task, {"lines.1.price": "$4.50"})
    assert pending(task).args == expected


def test_a_record_is_removed_by_editing_as_json(web, task):
    as_json = open_page(web.reviewer, open_request(web.reviewer, task).link("#edit small a"))
    as_json.send({"args.lines": "[]"}, decision="edit")
    assert pending(task).args["lines"] == []


@pytest.mark.parametrize(
    ("name", "text", "error"),
    [
        ("amount", "12,50", "Write a number like 1,250.50, with a point before any decimals."),
        ("amount", "1.200 USD", "'1.200' is ambiguous, because its point may mark thousands."),
        ("amount", "12 EUR", "The amount says EUR, but the currency is USD."),
        ("amount", "€12", "The amount says €, but the currency is USD."),
        ("amount", "", "This cannot be empty."),
        ("to", "  ", "This cannot be empty."),
        ("on", "01/02/2030", "Give a date like 2030-01-31."),
        ("lines.0.count", "1.5", "Give a whole number."),
        ("lines.0.count", "many", "Give a whole number."),
        ("lines.0.count", "0", "This should be greater than 0."),
    ],
)
def test_a_bad_edit_keeps_what_was_typed_with_the_error_beside_it(web, task, name, text, error):
    before = pending(task).digest
    page = edit(web.reviewer, task, {name: text})
    assert page.status == 422
    assert page.values()[f"args.{name}"] == text
    assert page.error_beside(f"args.{name}").startswith(error)
    assert pending(task).digest == before


def test_an_odd_amount_is_saved_only_once_that_very_warning_is_accepted(web, task):
    warned = edit(web.reviewer, task, {"amount": "0"})
    assert "The amount is zero." in warned.words("#edit")
    assert pending(task).args["amount"]["amount"] == "90.50"
    warned_again = warned.accept(decision="edit", **{"args.amount": "-1"})
    assert "below zero" in warned_again.words("#edit")
    warned_again.accept(decision="edit")
    assert pending(task).args["amount"]["amount"] == "-1"


def test_the_arguments_of_an_outside_call_get_fields_by_their_values(web, cast):
    args = {"id": "007", "count": 2, "force": False, "options": {"depth": 1.5}, "mixed": [1, "a"]}
    task = run(propose(cast.agent, "wipe", args)[0].task)
    edit(web.reviewer, task, {"id": "008", "count": "3", "force": "true", "options.depth": "2.5"})
    changed = {"id": "008", "count": 3, "force": True, "options": {"depth": 2.5}}
    assert pending(task).args == args | changed


@dataclass
class Local:
    account: str


@dataclass
class Foreign:
    account: str


LONDON = ZoneInfo("Europe/London")


@pytest.mark.parametrize(
    ("annotation", "old", "replaced", "new"),
    [
        (str, "Dear Bob,\r\nPay 900\r\n", ("900", "90"), "Dear Bob,\r\nPay 90\r\n"),
        (str, "900\u00a0€ \u2764\ufe0f", ("900", "90"), "90\u00a0€ \u2764\ufe0f"),
        (str, "    x = 900\n    y = 1\n", ("900", "90"), "    x = 90\n    y = 1\n"),
        (list[str], ["a\u00a0b", "900"], ("900", "90"), ["a\u00a0b", "90"]),
        (list[str | None], ["900", None], ("900", "90"), ["90", None]),
        (list[float], [1.125, 1e-07, 900.0], ("900", "90"), [1.125, 1e-07, 90.0]),
        (dict[str, Any], {"a": 900, "b": None}, ("900", "90"), {"a": 90, "b": None}),
        (
            datetime,
            datetime(2030, 1, 1, 9, tzinfo=LONDON),
            ("-01-01", "-07-01"),
            datetime(2030, 7, 1, 9, tzinfo=LONDON),
        ),
        (float | str, 1.5, ("1.5", "2.5"), 2.5),
        (date | str, date(2030, 1, 1), ("2030", "2031"), date(2031, 1, 1)),
        (str | Decimal, Decimal("900.10"), ("900", "90"), Decimal("90.10")),
        (list[str] | tuple[str, ...], ("900", "b"), ("900", "90"), ("90", "b")),
        (dict[str, str] | Money, usd(900), ("900", "90"), usd(90)),
        (
            Any,
            {"amount": "900", "currency": "usd"},
            ("900", "90"),
            {"amount": "90", "currency": "usd"},
        ),
        (Local | Foreign, Foreign("900"), ("900", "90"), Foreign("90")),
        (Literal["900", "b", None], "900", ("900", ""), None),
    ],
)
def test_what_an_edit_does_not_touch_reaches_the_tool_exactly(
    cast, web, annotation, old, replaced, new
):
    received = []

    def send(value):
        received.append(value)

    send.__annotations__["value"] = annotation
    task = run(start_calling(tool(send), value=old))
    page = open_request(web.reviewer, task)
    fields = {name: text for name, text in page.values().items() if name.startswith("args.")}
    assert "$python" not in str(fields)
    page.send({name: text.replace(*replaced) for name, text in fields.items()}, decision="edit")
    decide(cast.second_reviewer, run(task))
    run(task)
    assert repr(received) == repr([new])


def test_a_call_too_large_to_post_back_is_approved_without_fields(web, cast):
    task = run(start(Desk().pay, to="a" * 150_000))
    page = open_request(web.reviewer, task)
    assert not page.has("#edit")
    assert "Approved" in page.send(decision="approve").words("#panel")
