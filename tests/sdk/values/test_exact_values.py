"""A value arrives as it was sent, or is refused."""

import re
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta, tzinfo
from decimal import Decimal
from types import ModuleType
from typing import Annotated, Any, Generic, Literal, TypeVar
from uuid import UUID, uuid4
from zoneinfo import ZoneInfo

import pytest
from pydantic import (
    AwareDatetime,
    BaseModel,
    ConfigDict,
    Field,
    HttpUrl,
    JsonValue,
    PrivateAttr,
    RootModel,
    SecretStr,
    computed_field,
    field_serializer,
    model_serializer,
    model_validator,
)

from agentops import InvalidArguments, Money, Run, Tool, Workflow, tool, workflow
from agentops.sdk.errors import DefinitionError, Unstorable
from agentops.sdk.values.tags import untagged, unwrapped
from tests.properties.test_python_values import Blocked, Cleared, ClearedUntil, Word

T = TypeVar("T")
PDF = b"%PDF-1.7\n\xe2\xe3\xcf\xd3"
LONDON = ZoneInfo("Europe/London")
BEFORE_SUMMER = datetime(2026, 3, 28, 9, tzinfo=LONDON)


class Payee(BaseModel):
    account: str


class PayeeAbroad(Payee):
    swift: str


class Purge(BaseModel):
    table: str
    dry_run: bool = Field(default=False, exclude=True)


class Session(BaseModel):
    user: str
    _is_verified: bool = PrivateAttr(default=False)
    _since: date | None = None


class Traced(BaseModel):
    name: str
    _trace: UUID = PrivateAttr(default_factory=uuid4)
    _lock: Any = PrivateAttr(default_factory=threading.Lock)


class Price(BaseModel):
    amount: Decimal

    @field_serializer("amount")
    def rounded(self, amount):
        return round(amount, 2)


class Open(BaseModel, extra="allow"):
    net: int

    @computed_field
    def gross(self) -> int:
        return self.net * 2


class Crossed(BaseModel, validate_by_name=True):
    payer: str = Field(alias="payee")
    payee: str = Field(alias="payer")


class Label(BaseModel):
    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")
    data: bytes
    price: Money = Money("4.20", "USD")


class Code(BaseModel):
    text: str

    @model_serializer
    def as_text(self):
        return self.text

    @model_validator(mode="before")
    @classmethod
    def from_text(cls, given):
        return {"text": given} if isinstance(given, str) else given


class Slots(RootModel[list[datetime]]): ...


class Meeting(BaseModel, strict=True):
    starts: AwareDatetime
    notes: dict[str, Any] = {}


class Login(BaseModel):
    password: SecretStr


@dataclass
class Basket:
    items: list[str]
    total: Decimal = field(init=False, default=Decimal(0))


@dataclass
class Box(Generic[T]):
    content: T


def changed(record, **attributes):
    for name, value in attributes.items():
        setattr(record, name, value)
    return record


def signature_of(annotation):
    def echo(value: annotation) -> annotation: ...

    return Tool(echo).signature


def stored(annotation, value):
    return signature_of(annotation).input({"value": value})["value"]


def as_argument(annotation, value):
    return signature_of(annotation).decode({"value": stored(annotation, value)})["value"]


def as_result(annotation, value):
    signature = signature_of(annotation)
    return signature.decode_result(signature.encode_result(value))


both_ways = pytest.mark.parametrize("trip", [as_argument, as_result])
KEPT = {
    "union member": (Cleared | Blocked, Blocked("stolen")),
    "union in a list": (list[Cleared | Blocked], [Cleared("a"), Blocked("a")]),
    "dataclass subclass": (Cleared, ClearedUntil("a", date(2027, 1, 1))),
    "model subclass": (Payee, PayeeAbroad(account="42", swift="TESTDEFF")),
    "excluded field": (Purge, Purge(table="orders", dry_run=True)),
    "private": (Session, changed(Session(user="a"), _is_verified=True, _since=date(2026, 1, 1))),
    "lossy serializer": (Price, Price(amount="1.005")),
    "extras and computed": (Open, Open(net=1, colour="red")),
    "crossed aliases": (Crossed, Crossed(payee="from", payer="to")),
    "model serializer": (str | Code, Code(text="A")),
    "init=False": (Basket, changed(Basket(["a"]), total=Decimal("9.90"))),
    "generic": (Box[str | Decimal], Box(Decimal("1.50"))),
    "literal": (Literal[Word.ONE] | Decimal, Decimal(1)),
    "binary": (bytes, PDF),
    "binary in a model": (Label, Label(data=PDF)),
    "pattern": (re.Pattern, re.compile("a+", re.IGNORECASE)),
    "url": (str | HttpUrl, HttpUrl("https://example.com/")),
    "zone": (ZoneInfo, LONDON),
    "set of records": (set[Money], {Money(1, "USD"), Money(1, "EUR")}),
}


@both_ways
@pytest.mark.parametrize(("annotation", "value"), KEPT.values(), ids=KEPT)
def test_a_value_comes_back_equal(trip, annotation, value):
    assert trip(annotation, value) == value


@pytest.mark.parametrize(("annotation", "value"), KEPT.values(), ids=KEPT)
def test_a_stored_call_is_the_same_when_it_is_checked_again(annotation, value):
    once = stored(annotation, value)
    assert stored(annotation, once) == once


@both_ways
@pytest.mark.parametrize(
    ("annotation", "value", "moment_in"),
    [
        (datetime, BEFORE_SUMMER, lambda value: value),
        (Meeting, Meeting(starts=BEFORE_SUMMER, notes={"a": (1,)}), lambda value: value.starts),
        (Slots, Slots([BEFORE_SUMMER]), lambda value: value.root[0]),
    ],
)
def test_a_day_later_is_in_summer_time(trip, annotation, value, moment_in):
    later = moment_in(trip(annotation, value)) + timedelta(days=1)
    assert later.isoformat() == "2026-03-29T09:00:00+01:00"


def test_an_edited_time_keeps_the_instant_that_its_text_names():
    edited = stored(datetime, BEFORE_SUMMER)
    edited["$python"]["value"] = "2026-07-01T09:00:00Z"
    assert as_argument(datetime, edited).isoformat() == "2026-07-01T10:00:00+01:00"


@dataclass
class Loose:
    weight: float
    labels: list[str]
    word: str
    at: datetime | None = None


@both_ways
@pytest.mark.parametrize("at", [None, BEFORE_SUMMER])
def test_a_field_is_converted_to_its_annotation(trip, at):
    arrived = trip(Loose, Loose(1, ("a",), Word.ONE, at))
    assert repr(arrived) == repr(Loose(1.0, ["a"], "1", at))


def test_a_model_that_uses_enum_values_may_have_a_member_as_a_default():
    class Choice(BaseModel, use_enum_values=True):
        word: Word = Word.ONE

    assert stored(Choice, Choice()) == {"word": "1"}


def test_only_the_part_that_needs_it_is_tagged():
    label = stored(Label, Label(data=PDF))
    assert label["price"] == {"amount": "4.20", "currency": "USD"}


def test_a_reviewer_sees_the_fields_of_a_subclass():
    assert stored(Payee, PayeeAbroad(account="42", swift="TESTDEFF"))["swift"] == "TESTDEFF"


def test_an_excluded_field_is_left_out_for_a_model_but_not_for_the_gate():
    purge = stored(Purge, Purge(table="orders", dry_run=True))
    assert untagged(purge) == {"table": "orders"}
    assert untagged(purge, with_hidden=True) == {"table": "orders", "dry_run": True}


def test_the_shape_for_the_api_is_plain_and_still_names_a_class():
    at, verdict = unwrapped(
        stored(tuple[datetime, Cleared | Blocked], (BEFORE_SUMMER, Blocked("a")))
    )
    assert at == "2026-03-28T09:00:00Z"
    assert as_argument(Cleared | Blocked, verdict) == Blocked("a")


def test_an_edit_of_a_rounded_field_is_not_ignored():
    edited = stored(Price, Price(amount="1.005")) | {"amount": "2.00"}
    with pytest.raises(InvalidArguments, match="amount does not agree"):
        stored(Price, edited)


@both_ways
def test_a_random_private_default_is_kept_beside_a_lock(trip):
    sent = Traced(name="a")
    assert trip(Traced, sent)._trace == sent._trace


def test_a_random_private_default_does_not_change_stored_json():
    assert stored(Traced, {"name": "a"}) == {"name": "a"}


def test_a_factory_that_acts_like_its_annotation_needs_no_tag():
    assert stored(defaultdict[str, int], defaultdict(lambda: 0, a=1)) == {"a": 1}


class Seasonal(tzinfo):
    def utcoffset(self, moment):
        return moment and timedelta(hours=4 <= moment.month <= 10)


@pytest.mark.parametrize(
    ("annotation", "value", "cause"),
    [
        (datetime, datetime(2026, 1, 1, tzinfo=Seasonal()), "use a ZoneInfo"),
        (defaultdict[str, int], defaultdict(lambda: 7), "factory"),
        (Session, changed(Session(user="a"), _since=threading.Lock()), "Session._since"),
        (Any, PDF, "where the annotation says bytes"),
        (dict, {"pdf": PDF}, "where the annotation says bytes"),
    ],
)
def test_what_cannot_be_kept_is_refused_with_its_cause(annotation, value, cause):
    with pytest.raises(InvalidArguments, match=cause):
        stored(annotation, value)
    with pytest.raises(Unstorable, match=cause):
        as_result(annotation, value)


@both_ways
@pytest.mark.parametrize("annotation", [Any, dict, dict[str, Any], dict[Any, object] | None])
def test_a_place_without_a_type_holds_plain_json(trip, annotation):
    sent = {"pair": (1, 2), "cost": Decimal("1.50"), "at": BEFORE_SUMMER, "why": Blocked("a")}
    plain = {"pair": [1, 2], "cost": "1.50", "at": "2026-03-28T09:00:00Z", "why": {"note": "a"}}
    assert trip(annotation, sent) == plain


@pytest.mark.parametrize(
    ("annotation", "given", "expected"),
    [
        (date, "2026-01-01", date(2026, 1, 1)),
        (datetime, "2026-01-01T09:00Z", datetime(2026, 1, 1, 9, tzinfo=UTC)),
        (Decimal, 5, Decimal(5)),
        (tuple[int, ...], ["1"], (1,)),
        (dict[int, Word], {"1": "1"}, {1: Word.ONE}),
        (bytes, "text", b"text"),
        (Purge, {"table": "a", "dry_run": True}, Purge(table="a", dry_run=True)),
        (JsonValue, {"a": [1.0, None]}, {"a": [1.0, None]}),
    ],
)
def test_json_from_outside_is_converted(annotation, given, expected):
    assert as_argument(annotation, given) == expected


def accepting(annotation):
    def flow(run: Run, value: annotation): ...

    return Workflow(flow)


def test_json_from_outside_may_name_a_member_of_a_union():
    flow = accepting(Cleared | Blocked)
    accepted = flow.accept({"value": {"note": "a", "$python": {"type": "Blocked"}}})
    assert flow.signature.decode(accepted) == {"value": Blocked("a")}


@pytest.mark.parametrize(
    ("annotation", "value", "cause"),
    [
        (Session, changed(Session(user="a"), _is_verified=True), "private attributes"),
        (Payee, PayeeAbroad(account="42", swift="TESTDEFF"), "not one that is accepted"),
    ],
)
def test_json_from_outside_cannot_reach_past_the_annotation(annotation, value, cause):
    with pytest.raises(InvalidArguments, match=cause):
        accepting(annotation).accept({"value": stored(annotation, value)})


@pytest.mark.parametrize(
    "tag",
    [
        {"type": "datetime"},
        {"type": "datetime", "value": 5},
        {"type": "datetime", "value": "2026-01-01T00:00Z", "zone": "../Nowhere"},
        {"type": "bytes", "value": "?"},
        {"type": "Payee", "$hidden": 5},
        {"type": "dict", "keys": []},
    ],
)
def test_a_broken_tag_is_refused(tag):
    with pytest.raises(InvalidArguments, match="tag cannot be read"):
        stored(datetime | bytes | Payee | dict[int, int], {"1": 1, "$python": tag})


def test_a_stored_class_that_is_gone_does_not_become_another():
    result = signature_of(Cleared | Blocked).encode_result(Blocked("a"))
    with pytest.raises(Unstorable, match="Blocked is not one that is accepted"):
        signature_of(Cleared).decode_result(result)


@pytest.mark.parametrize("annotation", [Any, dict[str, Any], list[dict] | dict])
def test_a_result_that_only_looks_like_a_tag_stays_data(annotation):
    lookalike = stored(bytes, PDF)
    assert as_result(annotation, lookalike) == lookalike


@pytest.mark.parametrize("annotation", [Any, dict[str, dict], Payee | str])
def test_an_argument_that_only_looks_like_a_tag_is_refused(annotation):
    lookalike = {"mode": "delete", "$python": {"type": "tuple", "value": {"mode": "safe"}}}
    with pytest.raises(InvalidArguments, match="reserved"):
        stored(annotation, lookalike)


NEVER_STORABLE = [SecretStr, list[SecretStr], Login, Iterator[int], Iterable[int], Callable]


@pytest.mark.parametrize("annotation", [*NEVER_STORABLE, threading.Thread, bytearray])
def test_an_annotation_that_cannot_be_stored_is_refused_when_declared(annotation):
    def fetch() -> annotation: ...
    def send(run: Run, value: annotation) -> None: ...

    with pytest.raises(DefinitionError, match=r"fetch: .*cannot be"):
        tool(fetch)
    with pytest.raises(DefinitionError, match=r"send: .*cannot be"):
        workflow(send)


@pytest.mark.parametrize(
    "annotation", [SecretStr | None, Annotated[SecretStr, "its own way"], "DefinedLater"]
)
def test_an_annotation_that_may_work_is_accepted_when_declared(annotation):
    def may_work(value: annotation) -> None: ...

    assert tool(may_work).name == "may_work"


def test_a_tool_may_name_a_class_of_a_module_that_is_still_being_imported(monkeypatch):
    orders = ModuleType("orders")
    monkeypatch.setitem(globals(), "orders", orders)

    @tool
    def pay(payee: "orders.Payee") -> None: ...

    orders.Payee = Payee
    assert pay.signature.decode({"payee": {"account": "a"}}) == {"payee": Payee(account="a")}


def test_a_field_may_name_a_class_that_is_defined_after_the_tool(monkeypatch):
    @dataclass
    class Report:
        outcome: "Cleared | BlockedLater"  # noqa: F821

    @tool
    def screen() -> Report: ...

    monkeypatch.setitem(globals(), "BlockedLater", Blocked)
    result = screen.signature.encode_result(Report(Blocked("a")))
    assert screen.signature.decode_result(result) == Report(Blocked("a"))


@pytest.mark.parametrize(
    ("annotation", "before"), [(int, []), (tuple[int], [1]), (dict[str, int], [])]
)
def test_a_tag_from_outside_builds_nothing_that_the_annotation_does_not_name(annotation, before):
    # Compiling a pattern of a few kilobytes can take seconds.
    pattern = {"$python": {"type": "Pattern", "value": "a", "flags": 0}}
    with pytest.raises(InvalidArguments, match="reserved"):
        signature_of(annotation).check_from_outside({"value": [*before, pattern]})


@pytest.mark.parametrize(
    ("annotation", "tag"),
    [
        (Decimal, {"type": "Decimal", "value": "ten"}),
        (re.Pattern, {"type": "Pattern", "value": "(", "flags": 0}),
        (deque[int], {"type": "deque", "value": [], "maxlen": 10**30}),
    ],
)
def test_a_tag_with_a_bad_value_is_an_invalid_argument(annotation, tag):
    with pytest.raises(InvalidArguments, match="tag cannot be read"):
        stored(annotation, {"$python": tag})


def test_checking_a_plans_arguments_compiles_no_pattern_that_the_annotation_does_not_name():
    unreadable = {"$python": {"type": "Pattern", "value": "(", "flags": 0}}
    with pytest.raises(InvalidArguments, match="valid integer"):
        signature_of(int).validate({"value": [unreadable]})
