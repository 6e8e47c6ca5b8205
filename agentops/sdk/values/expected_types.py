"""Reads an annotation: which classes it expects, at the top of a value and inside it."""

import dataclasses
import sys
from collections import Counter
from collections.abc import Callable, Collection, Generator, Hashable, Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import date, datetime
from functools import cached_property, lru_cache
from types import NoneType, UnionType
from typing import (
    Annotated,
    Any,
    Literal,
    NotRequired,
    Required,
    TypeVar,
    Union,
    get_args,
    get_origin,
)

import pydantic
from pydantic import (
    BaseModel,
    ConfigDict,
    PydanticUserError,
    RootModel,
    TypeAdapter,
    ValidationError,
)
from typing_extensions import ReadOnly, get_type_hints, is_typeddict

from agentops.sdk.values.plain_json import IS_ITERATOR, IS_SECRET, SECRETS

MAX_CLASSES_CACHED = 1000
# These add a rule or a remark to their first argument.
QUALIFIERS = (Annotated, Required, NotRequired, ReadOnly)
# Pydantic's constrained dates are classes of their own, but their values are ordinary ones.
CLASS_OF_VALUES: dict[Any, type] = {
    pydantic.AwareDatetime: datetime,
    pydantic.NaiveDatetime: datetime,
    pydantic.PastDatetime: datetime,
    pydantic.FutureDatetime: datetime,
    pydantic.PastDate: date,
    pydantic.FutureDate: date,
}


@dataclasses.dataclass(frozen=True)
class Member:
    """One member of a union. `list[int]` has the class `list` and the argument `int`."""

    cls: type
    arguments: tuple[Any, ...] = ()


class Expected:
    """What the annotations allow at one place in a value.

    With no annotations, nothing is known about the place. That differs from `Any`, which
    declares that the place holds plain JSON. An `exact` place ignores that declaration.
    """

    def __init__(self, *annotations: Any, exact: bool = False, enum_values: bool = False) -> None:
        self._annotations = annotations
        self._exact = exact
        # True if the place is in a model with `use_enum_values`.
        self._enum_values = enum_values
        # A cache of what is expected at the places inside this one.
        self._inner: dict[Hashable, Expected] = {}

    @cached_property
    def members(self) -> list[Member]:
        """The members of the annotations' unions. `Any` is the member `object`."""
        return [member for annotation in self._annotations for member in _members(annotation)]

    @cached_property
    def classes(self) -> tuple[type, ...]:
        """The classes that are named, which leaves `Any` out."""
        return tuple(member.cls for member in self.members if member.cls is not object)

    @cached_property
    def takes_json(self) -> bool:
        """Whether the place is declared `Any`, alone or in a union."""
        return not self._exact and len(self.classes) < len(self.members)

    def names(self, cls: type) -> bool:
        """Return whether the annotation names this class or one of its bases."""
        return cls in self.classes or any(_covers(named, cls) for named in self.classes)

    def is_json(self, cls: type) -> bool:
        """Return whether a value of this class is declared to travel as plain JSON here."""
        return self.takes_json and not self.names(cls)

    def converted(self, value: Any) -> Any:
        """Return what validation makes of a value here, or the value if that is not known."""
        if self._adapter and (self._enum_values or type(value) not in self.classes):
            with suppress(ValidationError):
                return self._adapter.validate_python(value, strict=False)
        return value

    def item(self, cls: type, index: int) -> "Expected":
        """Return what is expected of an item of a list, tuple, set or deque."""
        if is_named_tuple(cls) and cls in self.classes:
            return self.field(cls, cls._fields[index])  # type: ignore[attr-defined]

        def annotations(member: Member) -> Iterable[Any]:
            if member.cls is tuple and member.arguments and ... not in member.arguments:
                return member.arguments[index : index + 1]
            return member.arguments[:1] or [Any]

        # Only the items of a tuple can differ by position. All others share one cache entry.
        position = index if issubclass(cls, tuple) and self._longest_tuple > index else None
        return self._inside(cls, ("item", position), annotations)

    def key(self, cls: type) -> "Expected":
        """Return what is expected of the keys of a mapping."""
        return self._inside(cls, "key", lambda member: member.arguments[:1] or [Any])

    def entry(self, cls: type, key: Any) -> "Expected":
        """Return what is expected under this key of a mapping."""

        def annotations(member: Member) -> Iterable[Any]:
            if is_typeddict(member.cls):
                return _field_annotations(member, key)
            if member.cls is Counter:
                return [int]
            return member.arguments[1:] or [Any]

        return self._inside(cls, ("entry", key if key in self._typed_keys else None), annotations)

    def field(self, cls: type, name: str, *, exact: bool = False) -> "Expected":
        """Return what is expected of an attribute of a dataclass, model or named tuple."""
        # The names of a model's extras come from outside, so they must not each be cached.
        place = (cls, name if name in annotations_of(cls) else None, exact)
        if place not in self._inner:
            own = [member for member in self.members if member.cls is cls] or [Member(cls)]
            found = [hint for member in own for hint in _field_annotations(member, name)]
            enum_values = getattr(cls, "model_config", {}).get("use_enum_values", False)
            self._inner[place] = Expected(
                *found, exact=exact or self._exact, enum_values=enum_values
            )
        return self._inner[place]

    def part(self, place: int | str) -> "Expected":
        """Return what is expected at this index or key of JSON whose own class is not known."""
        parts = [self._part_of(member.cls, place) for member in self.members]
        annotations = [hint for part in parts if part for hint in part._annotations]
        return Expected(*annotations, exact=self._exact)

    def _part_of(self, cls: type, place: int | str) -> "Expected | None":
        if cls is object:
            return Expected(Any)
        if issubclass(cls, RootModel):
            return self.field(cls, "root").part(place)
        if isinstance(place, int):
            is_short = is_named_tuple(cls) and place >= len(cls._fields)  # type: ignore[attr-defined]
            is_list = issubclass(cls, Collection) and not issubclass(cls, Mapping | str | bytes)
            return self.item(cls, place) if is_list and not is_short else None
        if is_record(cls) or is_named_tuple(cls):
            return self.field(cls, place)
        if issubclass(cls, Mapping):
            return self.entry(dict if is_typeddict(cls) else cls, place)
        return None

    @cached_property
    def _adapter(self) -> TypeAdapter[Any] | None:
        with suppress(PydanticUserError):
            if len(self._annotations) == 1 and not self._exact:
                config = ConfigDict(use_enum_values=True) if self._enum_values else None
                return TypeAdapter(self._annotations[0], config=config)
        return None

    @cached_property
    def _longest_tuple(self) -> int:
        lengths = (len(member.arguments) for member in self.members if member.cls is tuple)
        return max(lengths, default=0)

    @cached_property
    def _typed_keys(self) -> set[str]:
        return {key for cls in self.classes if is_typeddict(cls) for key in annotations_of(cls)}

    def _inside(
        self, cls: type, place: Hashable, annotations: Callable[[Member], Iterable[Any]]
    ) -> "Expected":
        """Return what the members that cover this class expect at a place inside it."""
        if (cls, place) not in self._inner:
            fitting = [member for member in self.members if _covers(member.cls, cls)]
            found = [hint for member in fitting for hint in annotations(member)]
            self._inner[cls, place] = Expected(
                *found, exact=self._exact, enum_values=self._enum_values
            )
        return self._inner[cls, place]


UNKNOWN = Expected()


def is_record(cls: type) -> bool:
    """Return whether this is a dataclass or a pydantic model."""
    return dataclasses.is_dataclass(cls) or issubclass(cls, BaseModel)


def is_named_tuple(cls: type) -> bool:
    return issubclass(cls, tuple) and hasattr(cls, "_fields")


@lru_cache(MAX_CLASSES_CACHED)
def adapter_of(cls: Any) -> TypeAdapter[Any]:
    """Return pydantic's adapter for a class. It is cached, because making one is slow."""
    return TypeAdapter(cls)


@lru_cache(MAX_CLASSES_CACHED)
def annotations_of(cls: type) -> dict[str, Any]:
    """Return the annotations of a class's attributes, as far as they can be resolved."""
    return _annotations_so_far(cls)


def _annotations_so_far(cls: type) -> dict[str, Any]:
    """Like `annotations_of`, but not cached, because an import may yet define more classes."""
    try:
        found = get_type_hints(cls, localns={cls.__name__: cls}, include_extras=True)
    except (NameError, TypeError):
        found = {}
    if issubclass(cls, BaseModel):
        found |= {name: field.rebuild_annotation() for name, field in cls.model_fields.items()}
    return found


def why_never_storable(annotation: Any, seen: tuple[type, ...] = ()) -> str | None:
    """Return why no value of this annotation can be stored, or None if some can be."""
    if get_origin(annotation) is Annotated:
        # It may bring a serializer of its own.
        return None
    if get_origin(annotation) in (Union, UnionType):
        reasons = [why_never_storable(member, seen) for member in get_args(annotation)]
        return reasons[0] if all(reasons) else None
    cls = get_origin(annotation) or annotation
    if not isinstance(cls, type) or cls in seen:
        return None
    if issubclass(cls, SECRETS):
        return IS_SECRET
    if cls in (Iterable, Iterator, Generator):
        return IS_ITERATOR
    if cls in (Callable, type):
        return "a function or class has no JSON form; pass its name"
    inner = (why_never_storable(part, (*seen, cls)) for part in _inner_annotations(annotation, cls))
    return next(filter(None, inner), None)


def _inner_annotations(annotation: Any, cls: Any) -> Iterable[Any]:
    """Return the annotations of a container's items, or of a record's required fields."""
    if not is_record(cls):
        return get_args(annotation) if cls in (list, tuple, set, frozenset, dict) else ()
    decorators = getattr(cls, "__pydantic_decorators__", None)
    if decorators and (decorators.field_serializers or decorators.model_serializers):
        return ()
    if issubclass(cls, BaseModel):
        fields = cls.model_fields.values()
        return [field.rebuild_annotation() for field in fields if field.is_required()]
    if any(name.startswith(("__pydantic", "__get_pydantic")) for name in dir(cls)):
        return ()
    annotations = _annotations_so_far(cls)
    return [annotations.get(field.name) for field in dataclasses.fields(cls) if field.init]


def _covers(named: type, cls: type) -> bool:
    """Return whether an annotation that names one class allows a value of the other."""
    if is_typeddict(named):
        return cls is dict
    # By inheritance first, because issubclass() raises for some protocols.
    return named in cls.__mro__ or (
        named.__module__ == "collections.abc" and issubclass(cls, named)
    )


def _members(annotation: Any) -> Iterator[Member]:
    """Yield the classes that an annotation allows, looking through unions and aliases."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    cls = origin or annotation
    if annotation is Any:
        yield Member(object)
    elif annotation is None:
        yield Member(NoneType)
    elif origin in QUALIFIERS:
        yield from _members(arguments[0])
    elif origin in (Union, UnionType):
        for argument in arguments:
            yield from _members(argument)
    elif origin is Literal:
        yield from (Member(type(argument)) for argument in arguments)
    elif isinstance(annotation, TypeVar):
        for bound in annotation.__constraints__ or [annotation.__bound__ or Any]:
            yield from _members(bound)
    elif hasattr(annotation, "__supertype__"):  # A NewType.
        yield from _members(annotation.__supertype__)
    elif type(cls).__name__ == "TypeAliasType":
        variables = dict(zip(cls.__type_params__, arguments, strict=False))
        yield from _members(_fill_variables(_resolve_alias(cls), variables))
    elif isinstance(cls, type):
        yield Member(CLASS_OF_VALUES.get(cls, cls), arguments)


def _resolve_alias(alias: Any) -> Any:
    """Return what a type alias stands for. A recursive one names itself in a string."""
    holder = type("Holder", (), {"__annotations__": {"value": alias.__value__}})
    names = {**vars(sys.modules[alias.__module__]), alias.__name__: alias}
    try:
        return get_type_hints(holder, names, include_extras=True)["value"]
    except NameError:
        return alias.__value__


def _field_annotations(member: Member, name: str) -> list[Any]:
    """Return a field's annotation in a list, which is empty if it cannot be resolved."""
    known = annotations_of(member.cls)
    if name in known:
        variables = getattr(member.cls, "__parameters__", ())
        return [_fill_variables(known[name], dict(zip(variables, member.arguments, strict=False)))]
    if "__pydantic_extra__" in member.cls.__annotations__:
        return list(get_args(known.get("__pydantic_extra__"))[1:])
    is_unresolved = any(name in getattr(base, "__annotations__", ()) for base in member.cls.__mro__)
    return [] if is_unresolved else [Any]


def _fill_variables(annotation: Any, variables: Mapping[Any, Any]) -> Any:
    """Return the annotation with the arguments of a generic class in place of its variables."""
    if isinstance(annotation, TypeVar):
        return variables.get(annotation, annotation)
    if variables and get_origin(annotation) and getattr(annotation, "__parameters__", ()):
        return annotation[tuple(variables.get(name, name) for name in annotation.__parameters__)]
    return annotation
