"""What the first release stored is still written, read and replayed the same.

The JSON and the digests below are what commit 9c87a68 wrote. They must never be regenerated.
"""

import json
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from uuid import UUID
from zoneinfo import ZoneInfo

import pytest
from pydantic import BaseModel, Field

from agentops import Money, Tool
from agentops.sdk.values import digest


class Order(BaseModel):
    item: str = Field(alias="Item")
    count: int = 1
    dry_run: bool = Field(default=False, exclude=True)


class RushOrder(Order):
    by: date


@dataclass
class Cleared:
    note: str


@dataclass
class Blocked:
    note: str


# These came back as they were sent.
CORRECT = {
    "money": (Money, Money("12.50", "USD")),
    "utc": (datetime, datetime(2026, 1, 1, 9, tzinfo=UTC)),
    "scalars": (
        tuple[Decimal, UUID, Path, timedelta, bytes],
        (Decimal("1.10"), UUID(int=1), Path("a/b"), timedelta(hours=25), b"text"),
    ),
    "keys": (dict[int, frozenset[date]], {2: frozenset([date(2026, 1, 2)]), 1: frozenset()}),
    "model": (Order, Order(Item="pen")),
    "first member": (Cleared | Blocked, Cleared("fine")),
}
# These were changed on the way, or converted because they have no annotation.
CHANGED = {
    "untyped": (object, (Decimal("1.10"), {1: Cleared("fine")})),
    "zone": (datetime, datetime(2026, 7, 1, 9, tzinfo=ZoneInfo("Europe/London"))),
    "excluded": (Order, Order(Item="pen", dry_run=True)),
    "subclass": (Order, RushOrder(Item="pen", by=date(2026, 1, 2))),
    "second member": (Cleared | Blocked, Blocked("stolen")),
}
SENT = CORRECT | CHANGED
# For each: its stored JSON, and the digest of the call that proposed it.
RELEASED = {
    "money": (
        '{"amount": "12.50", "currency": "USD"}',
        "5a59b4b7180e6aa7f2ef73fc48230b9e85c29c04521d46980936100892fcd45f",
    ),
    "utc": (
        '"2026-01-01T09:00:00Z"',
        "9ad5696948ebcb8979febdaa49a95b45b5d01dd24c3fd5c0ff893eb58b221ecc",
    ),
    "scalars": (
        '["1.10", "00000000-0000-0000-0000-000000000001", "a/b", "P1DT1H", "text"]',
        "7e3bb4617a8e8a167b4a6fba58422cd07e0f2383d613dffbfd2d8ae85161c830",
    ),
    "keys": (
        '{"2": ["2026-01-02"], "1": []}',
        "a390d0f8236c3bc7854305969158f8e754a08beb86e22acc3f078c39d21592fc",
    ),
    "model": (
        '{"item": "pen", "count": 1}',
        "8930a83582fd6e4f056d3c8ee98e61e41ceb5da3968231183b4c7897df446437",
    ),
    "first member": (
        '{"note": "fine"}',
        "0b8f82583d0522ed9e72d5f75a887396a9da08239fd9074923ef1cbe7369e62b",
    ),
    "untyped": (
        '["1.10", {"1": {"note": "fine"}}]',
        "2a7852bae75548363823004dfc6924dd58c17f79f8907570997e787a4ea42856",
    ),
    "zone": (
        '"2026-07-01T09:00:00+01:00"',
        "5a692e389e01fe2e602b9847f804f284e17972ca7ff5a2710956729807110a89",
    ),
    "excluded": (
        '{"item": "pen", "count": 1}',
        "8930a83582fd6e4f056d3c8ee98e61e41ceb5da3968231183b4c7897df446437",
    ),
    "subclass": (
        '{"item": "pen", "count": 1}',
        "61cf8597f20a5daf4e9464204cc4d4240c9165f941feda3b4de057e1b2502f21",
    ),
    "second member": (
        '{"note": "stolen"}',
        "c32ba1ff9e54b2765b71001868f6647a0421db6713df425c300f4c85239c715c",
    ),
}


def signature_of(name):
    annotation = SENT[name][0]

    def echo(value: annotation) -> annotation: ...

    return Tool(echo).signature


@pytest.mark.parametrize("name", [*CORRECT, "untyped"])
def test_a_value_that_travelled_correctly_has_the_same_json(name):
    signature, sent, text = signature_of(name), SENT[name][1], RELEASED[name][0]
    assert json.dumps(signature.input({"value": sent})["value"]) == text
    assert json.dumps(signature.encode_result(sent)) == text


@pytest.mark.parametrize("name", CORRECT)
def test_a_released_checkpoint_is_read_as_the_value(name):
    assert signature_of(name).decode_result(json.loads(RELEASED[name][0])) == SENT[name][1]


@pytest.mark.parametrize("name", SENT)
def test_a_replay_proposes_the_call_that_was_recorded(name):
    proposed = signature_of(name).proposal({"value": SENT[name][1]})
    assert digest(["echo", proposed]) == RELEASED[name][1]


@pytest.mark.parametrize("name", SENT)
def test_a_released_call_keeps_the_arguments_that_were_approved(name):
    approved = {"value": json.loads(RELEASED[name][0])}
    assert json.dumps(signature_of(name).input(approved)) == json.dumps(approved)
