import math
from datetime import datetime
from decimal import Decimal
from enum import Enum
from typing import Any
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, ConfigDict, Field, SecretStr

from agentops import Money
from agentops.sdk.errors import Unstorable
from agentops.sdk.values import MAX_VALUE_BYTES, Codec, digest, storable


class Cabin(Enum):
    ECONOMY = "economy"


class Ticket(BaseModel):
    model_config = ConfigDict(strict=True)
    origin: str = Field(alias="from")
    leaves: datetime
    fare: Money


LEAVES = datetime(2026, 3, 29, 2, 30, tzinfo=ZoneInfo("Asia/Kathmandu"))


def round_trip(annotation, value):
    codec = Codec(annotation)
    return codec.decode(codec.encode(codec.decode(value)))


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (str, "a\x00b"),
        (str, "\ud800"),
        (Any, {"\udfff": ["\ud800"]}),
        (int, 2**70),
        (float, math.inf),
        (datetime, LEAVES),
        (dict[int, Cabin], {1: Cabin.ECONOMY}),
        (tuple[int, str], (1, "a")),
        (set[str], {"b", "a"}),
        (Ticket, Ticket(**{"from": "KTM"}, leaves=LEAVES, fare=Money("9.90", "EUR"))),
    ],
    ids=lambda each: type(each).__name__,
)
def test_a_value_comes_back_equal(annotation, value):
    assert round_trip(annotation, value) == value


def test_nan_and_trailing_zeros_survive():
    assert math.isnan(round_trip(float, math.nan))
    assert str(round_trip(Decimal, Decimal("10.10"))) == "10.10"


json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters()),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=10,
)


@settings(derandomize=True, database=None, deadline=None)
@given(json_values)
def test_any_json_keeps_its_digest(value):
    assert digest(round_trip(Any, value)) == digest(value)


def test_the_digest_ignores_key_order_and_set_order_but_not_types():
    assert digest({"a": 1, "b": 2}) == digest({"b": 2, "a": 1})
    assert storable({"c", "a", "b"}) == ["a", "b", "c"]
    assert len({digest(1), digest(1.0), digest("1"), digest(True)}) == 4


def circle():
    value = []
    value.append(value)
    return value


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (object, "type object"),
        (lambda: "x" * MAX_VALUE_BYTES, "1,048,578 bytes"),
        (lambda: SecretStr("hunter2"), "secret"),
        (lambda: {1: "a", "1": "b"}, "keys"),
        (lambda: iter([1]), "iterator"),
        (lambda: datetime(1971, 1, 1, tzinfo=ZoneInfo("Africa/Monrovia")), "offset"),
        (circle, "nested|Circular"),
    ],
)
def test_what_cannot_be_stored_is_named(make, cause):
    with pytest.raises(Unstorable, match=cause):
        round_trip(Any, make())
