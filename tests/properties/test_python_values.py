"""The standard library's everyday types come back equal, of the same type, and behaving alike."""

import itertools
import json
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, field, is_dataclass, make_dataclass
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from enum import Enum, Flag, IntEnum, StrEnum
from fractions import Fraction
from ipaddress import IPv4Address
from pathlib import Path, PureWindowsPath
from typing import NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, create_model
from typing_extensions import TypedDict

from agentops import Money, Tool
from tests.properties.size import seeded


class Size(Enum):
    SMALL = "1"
    LARGE = 1
    PALLET = (120, 80)


class Level(IntEnum):
    LOW = 0
    HIGH = 1


class Word(StrEnum):
    ONE = "1"
    DAY = "2026-01-01"


class Access(Flag):
    READ = 1
    WRITE = 2


@dataclass(frozen=True)
class Cleared:
    note: str


@dataclass(frozen=True)
class Blocked:
    note: str


@dataclass(frozen=True)
class ClearedUntil(Cleared):
    until: date = field(default=date(2030, 1, 1))


ZONES = [None, UTC, timezone(timedelta(hours=1), "CET"), timezone(timedelta(minutes=-210))]
ZONES += [ZoneInfo("Europe/London"), ZoneInfo("Africa/Monrovia")]
zones = st.sampled_from(ZONES)
# The hour that London has twice, and the one that it skips.
odd_hours = st.sampled_from(["2026-10-25T01:30", "2026-03-29T01:30"]).map(datetime.fromisoformat)
texts = st.sampled_from(["", "1", "1.5", "true", "null", "2026-01-01", "[1]", "é"])
# Each annotation with its values. All of them can be keys.
LEAVES = {
    None: st.none(),
    bool: st.booleans(),
    int: st.integers(-1, 2) | st.integers(),
    float: st.sampled_from([0.0, -0.0, 1.0]) | st.floats(allow_nan=False),
    str: texts,
    bytes: texts.map(str.encode) | st.binary(max_size=4),
    Decimal: st.decimals(allow_nan=False, allow_infinity=False),
    Fraction: st.fractions(),
    complex: st.complex_numbers(allow_nan=False, allow_infinity=False),
    date: st.dates(),
    datetime: st.builds(
        lambda moment, zone, fold: moment.replace(tzinfo=zone, fold=fold),
        odd_hours | st.datetimes(datetime(1900, 1, 1), datetime(2100, 1, 1)),  # noqa: DTZ001
        zones,
        st.integers(0, 1),
    ),
    time: st.times(timezones=zones),
    timedelta: st.timedeltas(timedelta(days=-9999), timedelta(days=9999)),
    UUID: st.uuids(),
    Path: texts.map(Path),
    PureWindowsPath: st.just(PureWindowsPath("C:/Reports")),
    IPv4Address: st.ip_addresses(v=4),
    Size: st.sampled_from(Size),
    Level: st.sampled_from(Level),
    Word: st.sampled_from(Word),
    Access: st.integers(0, 3).map(Access),
    Money: st.builds(Money, st.decimals(0, 99, places=2), st.just("USD")),
    Cleared: st.builds(Cleared, texts) | st.builds(ClearedUntil, texts, st.dates()),
    Blocked: st.builds(Blocked, texts),
}
leaves = st.sampled_from(list(LEAVES.items()))


def in_order(entries):
    """Validation puts a TypedDict's keys in the order of their declaration."""
    return dict(sorted(entries.items()))


def union(one, other):
    annotation = one[0] if one[0] is other[0] else one[0] | other[0]
    return annotation, one[1] | other[1]


class_numbers = itertools.count()
keys = leaves | st.builds(union, leaves, leaves)


@st.composite
def containers(draw, inner):
    (item, items), (key, key_values) = draw(inner), draw(keys)
    lists = st.lists(items, max_size=3)
    dicts = st.dictionaries(key_values, items, max_size=3)
    factories = st.sampled_from([list, int, None])
    # A tag tells two classes apart by their names.
    number = next(class_numbers)
    row = NamedTuple(f"Row{number}", [("first", item), ("second", key)])  # noqa: UP014
    record = make_dataclass(f"Record{number}", [("first", item), ("second", key)])
    model = create_model(f"Model{number}", first=(item, ...), second=(key, ...))
    typed = TypedDict("Typed", {"first": item, "second": key})  # noqa: UP013
    with_factory = defaultdict[key, list[item]]
    return draw(
        st.sampled_from(
            [
                (list[item], lists),
                (tuple[item, ...], lists.map(tuple)),
                (Sequence[item], lists | lists.map(tuple)),
                (tuple[item, key], st.tuples(items, key_values)),
                (deque[item], st.builds(deque, lists, st.sampled_from([None, 5]))),
                (set[key], st.sets(key_values, max_size=3)),
                (frozenset[key], st.frozensets(key_values, max_size=3)),
                (dict[key, item], dicts),
                (
                    dict[tuple[key, int], item],
                    st.builds(lambda k, v: {(k, 1): v}, key_values, items),
                ),
                (OrderedDict[key, item], dicts.map(OrderedDict)),
                (Counter[key], st.lists(key_values, max_size=3).map(Counter)),
                (
                    with_factory,
                    st.builds(defaultdict, factories, st.dictionaries(key_values, lists)),
                ),
                (row, st.builds(row, items, key_values)),
                (record, st.builds(record, items, key_values)),
                (model, st.builds(model, first=items, second=key_values)),
                (typed, st.builds(dict, first=items, second=key_values).map(in_order)),
            ]
        )
    )


shallow = keys | containers(keys)
kinds = shallow | containers(shallow) | st.builds(union, shallow, shallow)


def described(value):
    """All that can be seen of a value, without the product's own idea of equality."""
    if isinstance(value, Enum):
        inside = value.value
    elif isinstance(value, datetime | time):
        zone = getattr(value.tzinfo, "key", None) or ("CET" if value.tzname() == "CET" else None)
        inside = value.isoformat(), value.fold, zone
    elif isinstance(value, dict):
        entries = [(described(key), described(item)) for key, item in value.items()]
        inside = entries, getattr(value, "default_factory", None)
    elif isinstance(value, list | tuple | deque):
        inside = [described(item) for item in value], getattr(value, "maxlen", None)
    elif isinstance(value, set | frozenset):
        inside = sorted(repr(described(item)) for item in value)
    elif is_dataclass(value) or isinstance(value, BaseModel):
        inside = described(vars(value))
    else:
        inside = repr(value)
    return type(value), inside


def through_the_database(stored):
    return json.loads(json.dumps(stored))


@seeded(300)
@given(kinds, st.data())
def test_a_value_comes_back_as_it_was_sent(kind, data):
    annotation, values = kind
    sent = data.draw(values)

    def echo(value: annotation) -> annotation: ...

    signature = Tool(echo).signature
    stored = through_the_database(signature.input({"value": sent}))
    assert described(signature.decode(stored)["value"]) == described(sent)
    assert signature.input(stored) == stored
    result = signature.decode_result(through_the_database(signature.encode_result(sent)))
    assert described(result) == described(sent)
