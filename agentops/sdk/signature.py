"""The typed parameters and result of a tool or workflow."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import Any, get_type_hints

from pydantic import PydanticUserError, TypeAdapter
from pydantic.fields import FieldInfo

from agentops.sdk.errors import DefinitionError, InvalidArguments, Unstorable, suggest
from agentops.sdk.values import UNTYPED, Codec, Json, digest, storable

Kind = inspect.Parameter

# Each is validated by itself, and is a field of the reviewer's form.
MAX_ARGUMENTS = 500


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
        self.fn = fn
        self._unannotated = unannotated
        parameters = list(inspect.signature(fn).parameters.values())[skip:]
        for parameter in parameters:
            if parameter.kind in (Kind.POSITIONAL_ONLY, Kind.VAR_POSITIONAL):
                raise DefinitionError(
                    f"{owner}: arguments are stored by name, so {parameter} cannot be positional."
                )
            if isinstance(parameter.default, FieldInfo):
                raise DefinitionError(
                    f"{owner}: write {parameter.name} as Annotated[TYPE, Field(...)]."
                )
        self._shape = inspect.Signature(parameters)
        self.parameters = {p.name: p for p in parameters if p.kind != Kind.VAR_KEYWORD}
        self.rest = next((p.name for p in parameters if p.kind == Kind.VAR_KEYWORD), None)

    @cached_property
    def codecs(self) -> dict[str, Codec]:
        """Built on first use, because an annotation may name a class defined further down."""
        try:
            hints = get_type_hints(self.fn, include_extras=True)
            return {
                name: Codec(hints[name]) if name in hints else self._unannotated(name)
                for name in [*self._shape.parameters, "return"]
            }
        except (NameError, PydanticUserError) as error:
            cause = str(error).split(". ")[0]
            raise DefinitionError(f"{self.owner}: an annotation cannot be used: {cause}") from None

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
            return self._encode(self.validate(given), exclude_unset=True)
        return proposed

    def input(self, given: Mapping[str, Any]) -> dict[str, Json]:
        """The validated arguments with their defaults, as they are stored, shown and run."""
        encoded = self._encode(self.decode(given))
        if digest(self._encode(self.decode(encoded))) != digest(encoded):
            raise InvalidArguments(
                f"{self.owner}: validating the arguments twice gives different values, "
                "so what runs would not be what was shown."
            )
        return encoded

    def decode(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """The keyword arguments for the function."""
        values = self.validate(given)
        for name, parameter in self.parameters.items():
            if name in values:
                continue
            if parameter.default is Kind.empty:
                raise InvalidArguments(f"{self.owner}: the argument {name!r} is missing.")
            with self._argument(name) as codec:
                values[name] = codec.decode(parameter.default)
        return {name: values[name] for name in self.parameters} | values

    def encode_result(self, value: Any) -> Json:
        codec = self.codecs["return"]
        encoded = codec.encode(codec.decode(value))
        if digest(codec.encode(self.decode_result(encoded))) != digest(encoded):
            raise Unstorable("it would be read back as a different value")
        return encoded

    def decode_result(self, stored: Json) -> Any:
        # A copy, so that code which changes its result leaves the checkpoint alone.
        return self.codecs["return"].decode(storable(stored))

    def validate(self, given: Mapping[str, Any]) -> dict[str, Any]:
        if len(given) > MAX_ARGUMENTS:
            raise InvalidArguments(f"{self.owner}: a call has up to {MAX_ARGUMENTS} arguments.")
        values = {}
        for name, value in given.items():
            with self._argument(name) as codec:
                values[name] = codec.decode(value)
        return values

    def _encode(self, values: Mapping[str, Any], *, exclude_unset: bool = False) -> dict[str, Json]:
        encoded = {}
        for name, value in values.items():
            with self._argument(name) as codec:
                encoded[name] = codec.encode(value, exclude_unset=exclude_unset)
        return encoded

    @contextmanager
    def _argument(self, name: str) -> Iterator[Codec]:
        parameter = name if name in self.parameters else self.rest
        if parameter is None:
            raise InvalidArguments(
                f"{self.owner} has no argument {name!r}. {suggest(name, self.parameters)}"
            )
        try:
            yield self.codecs[parameter]
        except Unstorable as error:
            raise InvalidArguments(f"{self.owner}: argument {name!r}: {error}.") from None
