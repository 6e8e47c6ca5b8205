"""The typed parameters and result of a tool or workflow."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from typing import Any, get_type_hints

from pydantic import PydanticUserError, TypeAdapter
from pydantic.fields import FieldInfo

from agentops.sdk import callables
from agentops.sdk.errors import DefinitionError, InvalidArguments, Unstorable, suggest
from agentops.sdk.values import UNTYPED, Codec, Json, storable
from agentops.sdk.values.codec import RESULT
from agentops.sdk.values.expected import why_never_storable
from agentops.sdk.values.plain_json import TAG, dump
from agentops.sdk.values.tags import RESERVED, Reader, has_tags, untagged

Kind = inspect.Parameter
Conversion = Callable[[Codec, Any], Any]

# Each is validated by itself, and is a field of the reviewer's form.
MAX_ARGUMENTS = 500

GIVEN = Reader(unused="refuse")
GIVEN_FROM_OUTSIDE = Reader(unused="refuse", is_trusted=False)
STORED = Reader(unused="strip")
STORED_BY_A_PLAN = Reader(unused="strip", is_trusted=False)


class Signature:
    def __init__(
        self,
        owner: str,
        fn: Callable[..., Any],
        *,
        skip: int = 0,
        unannotated: Callable[[str], Codec] = lambda _: UNTYPED,
    ) -> None:
        self.owner = owner
        self.fn = callables.documented(fn)
        self._unannotated = unannotated
        # True if it takes values that were stored for another function, as a fallback does.
        self.takes_stored = False
        parameters = callables.parameters_of(owner, fn)[skip:]
        for parameter in parameters:
            if parameter.kind in (Kind.POSITIONAL_ONLY, Kind.VAR_POSITIONAL):
                raise DefinitionError(
                    f"{owner}: arguments are stored by name, so {parameter} cannot be positional."
                )
            if isinstance(parameter.default, FieldInfo):
                raise DefinitionError(
                    f"{owner}: write {parameter.name} as Annotated[TYPE, Field(...)]."
                )
        self._fixed = callables.fixed_arguments(fn)
        self._shape = inspect.Signature(parameters)
        self.parameters = {p.name: p for p in parameters if p.kind != Kind.VAR_KEYWORD}
        self.rest = next((p.name for p in parameters if p.kind == Kind.VAR_KEYWORD), None)
        callables.require_keywords(owner, fn, skip, self.required)

    @cached_property
    def codecs(self) -> dict[str, Codec]:
        """Built on first use, because an annotation may name a class defined further down."""
        try:
            annotated = self._annotated_codecs()
        except NameError as error:
            raise DefinitionError(f"{self.owner}: an annotation cannot be used: {error}") from None
        names = [*self._shape.parameters, "return"]
        return {name: annotated.get(name) or self._unannotated(name) for name in names}

    def check_annotations(self) -> None:
        """Refuse an annotation whose values cannot be stored. Raises DefinitionError.

        One that names a class defined further down, or in a module that is still being imported,
        is checked when `codecs` is first used.
        """
        with suppress(NameError, AttributeError):
            self._annotated_codecs()

    @property
    def required(self) -> list[str]:
        return [name for name, each in self.parameters.items() if each.default is Kind.empty]

    def json_schema(
        self, descriptions: Mapping[str, str] = {}, more: Mapping[str, Codec] = {}
    ) -> dict[str, Json]:
        """Of the arguments, as one object. `more` are further ones that may be left out."""
        codecs = {name: self.codecs[name] for name in self.parameters} | dict(more)
        schemas, shared = TypeAdapter.json_schemas(
            (name, "validation", codec.adapter) for name, codec in codecs.items()
        )
        properties = {name: schema for (name, _), schema in schemas.items()}
        for name, parameter in self.parameters.items():
            if descriptions.get(name):
                properties[name]["description"] = descriptions[name]
            if isinstance(parameter.default, str | int | float):
                properties[name]["default"] = UNTYPED.encode(parameter.default)
        return shared | {
            "type": "object",
            "properties": properties,
            "required": self.required,
            "additionalProperties": self.rest is not None,
        }

    def takes(self, name: str) -> bool:
        return name in self.parameters or self.rest is not None

    def taken_from(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in arguments.items() if self.takes(name)}

    def bind(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """The arguments by name."""
        try:
            named = self._shape.bind_partial(*args).arguments
        except TypeError as error:
            raise InvalidArguments(f"{self.owner}: {error}.") from None
        if twice := named.keys() & kwargs.keys():
            raise InvalidArguments(f"{self.owner}: {min(twice)!r} is given twice.")
        return {**named, **kwargs}

    def proposal(self, given: Mapping[str, Any]) -> dict[str, Json]:
        """The arguments as given. No default or validator, which may change, has a part in it."""
        try:
            proposed: dict[str, Json] = UNTYPED.encode(dict(given), exclude_unset=True)
        except Unstorable:
            # Only the annotation knows how to write this value, or can name what is wrong.
            return {name: self._draft(name, value) for name, value in self.validate(given).items()}
        return proposed

    def input(self, given: Mapping[str, Any]) -> dict[str, Json]:
        """The validated arguments with their defaults, as they are stored, shown and run."""
        reader = STORED if self.takes_stored else GIVEN
        return self._with_defaults(given, partial(Codec.store_json, reader=reader))

    def decode(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """The keyword arguments for the function."""
        return self._with_defaults(given, partial(Codec.decode, reader=STORED))

    def check_from_outside(self, given: Mapping[str, Json]) -> None:
        """Refuse tags that choose a subclass or set private attributes. Raises InvalidArguments."""
        self._convert(given, lambda codec, value: GIVEN_FROM_OUTSIDE.read(value, codec.expected))

    def read_references(self, given: Mapping[str, Json]) -> dict[str, Any]:
        """Return a plan's arguments with Python values for the tags of the results in them."""
        return self._convert(
            given, lambda codec, value: STORED_BY_A_PLAN.read(value, codec.expected)
        )

    def check_from_python(self, given: Mapping[str, Any]) -> None:
        """Refuse a workflow's own data if it would be taken for a tag. Raises InvalidArguments."""
        try:
            if has_tags(list(given.values())):
                raise Unstorable(RESERVED)
        except Unstorable as error:
            raise InvalidArguments(f"{self.owner}: an argument is refused: {error}.") from None

    def encode_result(self, value: Any) -> Json:
        """Return what the function returned, as it is stored. Raises Unstorable."""
        return self.codecs["return"].store(value)

    def accept_result(self, given: Json) -> Json:
        """Like `encode_result`, for JSON that an operator supplies or that was stored before."""
        return self.codecs["return"].store_json(given)

    def decode_result(self, stored: Json) -> Any:
        # A copy, so that code which changes its result leaves the checkpoint alone.
        return self.codecs["return"].decode(storable(stored))

    def plain_result(self, stored: Json) -> Json:
        """Return a stored result without its tags, for a model or a plan to read."""
        # What only looks like a tag is the tool's own data, and stays.
        with suppress(Unstorable):
            if RESULT.read(stored, self.codecs["return"].expected) == stored:
                return stored
        return untagged(stored)

    def validate(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Return the arguments as their types. They may be a plan's, so no tag is trusted."""
        return self._convert(given, partial(Codec.decode, reader=STORED_BY_A_PLAN))

    def _annotated_codecs(self) -> dict[str, Codec]:
        hints = get_type_hints(callables.function_behind(self.fn), include_extras=True)
        codecs = {}
        for name in [each for each in [*self._shape.parameters, "return"] if each in hints]:
            if reason := why_never_storable(hints[name]):
                what = "its result" if name == "return" else f"the argument {name!r}"
                raise DefinitionError(f"{self.owner}: {what} cannot be stored: {reason}.")
            try:
                codecs[name] = Codec(hints[name])
            except PydanticUserError as error:
                cause = str(error).split(". ")[0]
                raise DefinitionError(
                    f"{self.owner}: an annotation cannot be used: {cause}"
                ) from None
        return codecs

    def _with_defaults(self, given: Mapping[str, Any], convert: Conversion) -> dict[str, Any]:
        values = self._convert(given, convert)
        for name, parameter in self.parameters.items():
            if name in values:
                continue
            if parameter.default is Kind.empty:
                raise InvalidArguments(f"{self.owner}: the argument {name!r} is missing.")
            with self._argument(name) as codec:
                values[name] = convert(codec, parameter.default)
        return {name: values[name] for name in self.parameters} | values

    def _convert(self, given: Mapping[str, Any], convert: Conversion) -> dict[str, Any]:
        if len(given) > MAX_ARGUMENTS:
            raise InvalidArguments(f"{self.owner}: a call has up to {MAX_ARGUMENTS} arguments.")
        values = {}
        for name, value in given.items():
            with self._argument(name) as codec:
                values[name] = convert(codec, value)
        return values

    def _draft(self, name: str, value: Any) -> Json:
        with self._argument(name) as codec:
            return dump(codec.adapter, value, exclude_unset=True, is_draft=True)

    @contextmanager
    def _argument(self, name: str) -> Iterator[Codec]:
        parameter = name if name in self.parameters else self.rest
        if name == TAG or name in self._fixed:
            parameter = None
        if parameter is None:
            raise InvalidArguments(
                f"{self.owner} has no argument {name!r}. {suggest(name, self.parameters)}"
            )
        try:
            yield self.codecs[parameter]
        except Unstorable as error:
            raise InvalidArguments(f"{self.owner}: argument {name!r}: {error}.") from None
