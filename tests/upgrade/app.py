"""A user's app, written for the release. Both versions run it unchanged.

Each effect is a line in the file `ledger`, which AgentOps knows nothing about.
"""

import json
from collections import deque
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from enum import Enum, IntEnum
from pathlib import Path
from typing import Any, Literal, NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

from pydantic import BaseModel, Field

from agentops import Money, Permanent, Run, agent, tool, workflow

PRICE = Money("90.00", "USD")


def act(label, detail=""):
    with Path("ledger").open("a") as ledger:
        ledger.write(json.dumps([label, detail]) + "\n")
    return f"receipt for {label}"


def is_broken():
    return not Path("mended").exists()


@tool(category="internal", summary="Ship {label}")
def ship(label: str) -> str:
    return act(label)


@ship.compensate
def take_back(receipt: str, label: str) -> None:
    if label.startswith("stuck undoing") and is_broken():
        raise Permanent("The depot is closed.")
    act(f"{label} undone", receipt)


@tool(amount="amount", summary="Pay {amount} for {label}")
def pay(label: str, amount: Money) -> str:
    return act(label, str(amount))


@tool(mcp=True, amount="amount")
def give_credit(label: str, amount: Money) -> str:
    return act(label, str(amount))


@tool(unique="label", summary="Settle the invoice {label}")
def settle_invoice(label: str) -> str:
    return act(label)


@tool(category="internal", timeout=8, settle=1)
def lose_the_answer(label: str) -> str:
    act(label)
    raise ConnectionResetError("The answer was lost.")


@tool(category="internal")
def book_courier(label: str) -> str:
    if is_broken():
        raise Permanent("No courier is free.")
    return act(label)


@tool(category="internal")
def send_text(label: str) -> str:
    return act(label)


@tool(category="internal")
def print_label(label: str) -> str:
    return act(label)


@workflow
def order(run: Run, name: str, needs: str) -> Any:
    """Has an effect, then does something that may have to wait, and has another effect."""
    ship(f"{name} first")
    result = meet_need(run, name, needs)
    ship(f"{name} last")
    return result


def meet_need(run, name, needs):
    match needs:
        case "nothing":
            return None
        case "payment":
            with run.because("The invoice matches its order", confidence=0.9):
                return pay(name, PRICE)
        case "large payment":
            return pay(name, Money("2000.00", "USD"))
        case "lost answer":
            return lose_the_answer(name)
        case "answer":
            return repr(run.ask("Refund how much?", options=[PRICE, Money("45.00", "USD")]))
        case "answer and payment":
            return pay(name, run.ask("Pay how much?", options=[PRICE]))
        case "courier or operator":
            with run.escalating():
                return book_courier(name)
        case "courier if possible":
            with run.optional("book a courier"):
                book_courier(name)
            return None
        case "courier":
            return book_courier(name)
        case "a day":
            return run.sleep(timedelta(days=1))
        case "event":
            return run.wait_for("delivered")
        case "two events":
            return [run.wait_for("delivered"), run.wait_for("signed")]
        case "children":
            inputs = [{"name": f"{name} child", "needs": "payment"}]
            inputs += [{"name": f"{name} quick child", "needs": "nothing"}]
            return run.join([run.spawn(order, input) for input in inputs], at_least=2)
        case "text":
            return send_text(name)
        case "label":
            return print_label(name)
        case "mended code":
            if is_broken():
                raise KeyError("a mistake in the workflow")
            return None
    raise ValueError(needs)


@workflow
def committed_order(run: Run, name: str) -> str:
    ship(f"{name} first")
    run.commit()
    return book_courier(name)


@workflow
def invoice(run: Run, number: str) -> str:
    return settle_invoice(number)


@workflow
def nap(run: Run, name: str) -> str:
    run.sleep(15)
    return ship(name)


@workflow(schedule="* * * * *")
def every_minute(run: Run) -> str:
    return run.now().isoformat()


@workflow(schedule="0 3 29 2 *", timezone="Europe/Lisbon")
def every_leap_day(run: Run) -> None: ...


support = agent("support", model="openai-chat:gpt-4o", instructions="Help.", tools=[ship, pay])
planner = agent(
    "planner", model="openai-chat:gpt-4o", instructions="Plan.", tools=[ship], planning=True
)


class Colour(Enum):
    RED = "red"
    GREEN = "green"


class Urgency(IntEnum):
    LOW = 1
    HIGH = 2


@dataclass
class Parcel:
    weight: Decimal
    colour: Colour
    sent_on: date | None = None
    tags: list[str] = field(default_factory=list)


class Customer(BaseModel):
    full_name: str = Field(alias="fullName")
    credit: Money
    parcels: list[Parcel] = []
    is_new: bool = True


class Card(BaseModel):
    kind: Literal["card"] = "card"
    digits: str


class Account(BaseModel):
    kind: Literal["account"] = "account"
    iban: str


class GoldCard(Card):
    points: int


class Cleared(BaseModel):
    order: str


class Blocked(BaseModel):
    order: str


class Point(NamedTuple):
    x: int
    y: float


PARCEL = Parcel(Decimal("1.50"), Colour.GREEN, date(2030, 1, 31))
# An annotation, and a value of it.
SAMPLES = {
    "money": (Money, Money("1250.50", "USD")),
    "yen": (Money, Money("290000", "JPY")),
    "decimal": (Decimal, Decimal("0.10")),
    "numbers": (list[int | float], [1, 1.0, 2**70, 0.1]),
    "text": (str, 'Zoë\'s "café" 注文 🙂\n'),
    "date": (date, date(2030, 1, 31)),
    "time": (time, time(9, 30, 0, 250)),
    "naive_datetime": (datetime, datetime.fromisoformat("2030-01-31T09:30")),
    "utc_datetime": (datetime, datetime(2030, 1, 31, 9, 30, tzinfo=UTC)),
    "offset_datetime": (datetime, datetime(2030, 1, 31, tzinfo=timezone(timedelta(hours=5.5)))),
    "zoned_datetime": (datetime, datetime(2030, 7, 1, tzinfo=ZoneInfo("Europe/Lisbon"))),
    "timedelta": (timedelta, timedelta(days=2, seconds=1.5)),
    "uuid": (UUID, UUID(int=2**100)),
    "path": (Path, Path("reports/january.pdf")),
    "enum": (Colour, Colour.GREEN),
    "int_enum": (Urgency, Urgency.HIGH),
    "dataclass": (Parcel, PARCEL),
    "model": (Customer, Customer(fullName="Ada", credit=PRICE, parcels=[PARCEL])),
    "union_of_models": (Card | Account, Account(iban="PT50")),
    "union_of_scalars": (list[int | str | None], ["7", 7, None]),
    "optional": (Money | None, None),
    # The release could store only bytes that are UTF-8. These would also pass for base64.
    "bytes": (bytes, b"UERG"),
    "utf8_bytes": (bytes, "%PDF é".encode()),
    "set": (set[str], {"north", "south", "east"}),
    "frozenset": (frozenset[int], frozenset({10, 9, 100})),
    "tuple": (tuple[int, date], (1, date(2030, 1, 31))),
    "named_tuple": (Point, Point(1, 2.5)),
    "deque": (deque[int], deque([3, 1, 2])),
    "int_keys": (dict[int, str], {10: "ten", 9: "nine"}),
    "date_keys": (dict[date, Money], {date(2030, 1, 31): PRICE}),
    "enum_keys": (dict[Colour, int], {Colour.RED: 1}),
    "untyped": (Any, {"pair": (1, 2), "price": Decimal("1.10"), "on": date(2030, 1, 31), 7: None}),
    "untyped_objects": (Any, [PARCEL, PRICE, Card(digits="4242"), Colour.RED, {2, 1}, b"UERG"]),
    # The release changed these on the way. What it stored and approved has to stay as it was.
    "look_alike_union": (Cleared | Blocked, Blocked(order="A-1")),
    "text_or_date": (str | date, date(2030, 1, 31)),
    "subclass": (Card, GoldCard(digits="4242", points=7)),
}


def declare_tools(kind, annotation, sample):
    @tool(name=f"fetch_{kind}", category="internal")
    def fetch(label: str) -> annotation:
        act(label)
        return sample

    @tool(name=f"deliver_{kind}")
    def deliver(label: str, fetched: annotation, written_in_code: annotation) -> None:
        act(label, repr([fetched, written_in_code]))

    return fetch, deliver


VALUE_TOOLS = {kind: declare_tools(kind, *sample) for kind, sample in SAMPLES.items()}


@workflow
def pass_value(run: Run, name: str, kind: str) -> str:
    """Keeps a value in a checkpoint, and then waits for the approval of a call that holds it."""
    fetch, deliver = VALUE_TOOLS[kind]
    fetched = fetch(f"{name} fetched")
    deliver(name, fetched, SAMPLES[kind][1])
    return repr(fetched)


if __name__ == "__main__":
    print(*SAMPLES)
