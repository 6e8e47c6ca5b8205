"""A value goes through every column that holds one, and comes out as it went in."""

import math
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import Any

from hypothesis import example, given
from hypothesis import strategies as st

from agentops import Money, Run, tool, workflow
from audit import sealing
from audit.models import Event
from tests.audit.conftest import verified
from tests.driving import advance, run, start
from tests.properties.size import seeded


@dataclass
class Parcel:
    text: str
    count: int
    weight: float
    exact: Decimal
    sent: datetime
    price: Money
    labels: dict[int, tuple[str, ...]]
    anything: Any


awkward = st.sampled_from(["\x00", "\ud800", "\udfff", "\\u0000", "\\", '"', "\u2028", "𝄞"])
texts = st.lists(awkward | st.characters(), max_size=5).map("".join)
# In JSON the two halves of a pair, side by side, are one character.
texts = texts.filter(lambda text: "\ud800\udfff" not in text)
integers = st.integers() | st.integers(-(10**400), 10**400)
floats = st.floats() | st.sampled_from([math.nan, -math.inf, -0.0, 1e22, 5e-324])
anything = st.recursive(
    st.none() | st.booleans() | integers | floats | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=8,
)
parcels = st.builds(
    Parcel,
    text=texts,
    count=integers,
    weight=floats,
    exact=st.decimals(allow_nan=False, allow_infinity=False),
    # Earlier offsets have seconds, for which RFC 3339 has no place.
    sent=st.datetimes(datetime(1980, 1, 1), datetime(9000, 1, 1), timezones=st.timezones()),  # noqa: DTZ001
    price=st.builds(Money, st.decimals(0, 10**12, places=3), st.sampled_from(["USD", "KWD"])),
    labels=st.dictionaries(st.integers(), st.lists(texts, max_size=2).map(tuple), max_size=2),
    anything=anything,
)
WORST = Parcel(
    "a\x00\ud800",
    -(10**400),
    math.nan,
    Decimal("10.10"),
    datetime.fromisoformat("2026-03-29T02:30:00.000001+05:45"),
    Money("0.10", "USD"),
    {-1: ("\x00",)},
    {"z\udfff": [-0.0, 1.0, 1, True, math.inf, 2**70], "a\x00": None},
)


def exactly(parcel):
    """Equality would take 1 for True and 1.0 for 1.00, and never NaN for NaN."""
    fields = vars(parcel) | {"sent": parcel.sent.isoformat()}
    return {name: ascii(value) for name, value in fields.items()}


def as_the_trail_has_it(value):
    """It is strict JSON, so a number that is not finite is spelt out."""
    if isinstance(value, dict):
        return {key: as_the_trail_has_it(item) for key, item in value.items()}
    if isinstance(value, list):
        return [as_the_trail_has_it(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}[str(value)]
    return value


def test_any_value_is_the_same_wherever_it_is_stored(db):
    seen = []

    @tool(category="internal")
    def forward(parcel: Parcel) -> Parcel:
        seen.append(("argument", parcel))
        return parcel

    @workflow
    def deliver(run: Run, parcel: Parcel) -> Parcel:
        seen.append(("input", parcel))
        seen.append(("checkpoint", back := forward(parcel)))
        run.sleep(60)
        return back

    @seeded(15)
    @example(WORST)
    @given(parcels)
    def check(parcel):
        seen.clear()
        task = run(start(deliver, **deliver.signature.proposal({"parcel": parcel})))
        advance(61)
        task = run(task)
        assert task.state == "completed", task.error or task.waiting_note

        places = ["input", "argument", "checkpoint", "input", "checkpoint"]
        assert [place for place, _ in seen] == places
        for place, each in seen:
            assert exactly(each) == exactly(parcel), place
        assert exactly(deliver.signature.decode_result(task.result)) == exactly(parcel)

        step = task.steps.get(tool="forward")
        for stored in (task.input["parcel"], step.input["parcel"], step.output):
            assert ascii(stored) == ascii(task.result)
        bodies = dict(
            Event.objects.filter(task=task.pk, tool__in=["", "forward"]).values_list(
                "action", "body"
            )
        )
        for told in (
            bodies["task.submitted"]["input"]["parcel"],
            bodies["attempt.started"]["input"]["parcel"],
            bodies["attempt.succeeded"]["output"],
            bodies["task.completed"]["result"],
        ):
            assert ascii(told) == ascii(as_the_trail_has_it(task.result))

    check()
    count = Event.objects.count()
    sealing.seal()
    result = verified()
    assert (result.findings, result.sealed) == ([], count)
