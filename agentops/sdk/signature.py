"""Checks and converts the arguments and the result of a tool, hook or workflow.

The arguments of a call take these forms, in this order:

1. `bind` gives each one its name.
2. `proposal` is their JSON, just as the workflow gave them. A replay must give the same again.
3. `input` validates them and adds the defaults. This JSON is stored, judged and shown.
4. `decode` turns the input into the Python values that the function is called with.

The result is stored through `encode_result`, and read through `decode_result`. Each single value
is converted by the `Codec` of its annotation (values/codec.py).
"""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from inspect import Parameter
from typing import TYPE_CHECKING, Any, get_type_hints

from pydantic import PydanticUserError, TypeAdapter
from pydantic.fields import FieldInfo

from agentops.sdk import callables
from agentops.sdk.errors import DefinitionError, InvalidArguments, Unstorable, suggest
from agentops.sdk.files import File
from agentops.sdk.values import UNTYPED, Codec, Json, storable
from agentops.sdk.values.expected_types import why_never_storable
from agentops.sdk.values.plain_json import TAG, dump
from agentops.sdk.values.tag_reader import RESULT, Reader
from agentops.sdk.values.tags import RESERVED, has_tags, untagged

if TYPE_CHECKING:
    from docstring_parser import Docstring

Conversion = Callable[[Codec, Any], Any]

# There is a bound because each is validated by itself, and is a field of the reviewer's form.
MAX_ARGUMENTS = 500

# How tags are read in arguments that are new, and in arguments that were stored earlier.
GIVEN = Reader(unused="refuse")
GIVEN_FROM_OUTSIDE = Reader(unused="refuse", is_trusted=False)
STORED = Reader(unused="strip")
STORED_BY_A_PLAN = Reader(unused="strip", is_trusted=False)


class Signature:
    """The typed parameters and result of one function."""

    def __init__(
        self,
        owner: str,
        fn: Callable[..., Any],
        *,
        skip: int = 0,
        unannotated: Callable[[str], Codec] = lambda _: UNTYPED,
    ) -> None:
        """Read the parameters of `fn`, without the first `skip`. Raises DefinitionError.

        `owner` names the function in error messages. `unannotated` gives the codec for a parameter
        that has no annotation.
        """
        self.owner = owner
        self.fn = callables.with_docstring(fn)
        self._unannotated = unannotated
        # True if it takes values that were stored for another function, as a fallback does.
        self.takes_stored = False
        parameters = callables.parameters_of(owner, fn)[skip:]
        for parameter in parameters:
            if parameter.kind in (Parameter.POSITIONAL_ONLY, Parameter.VAR_POSITIONAL):
                raise DefinitionError(
                    f"{owner}: arguments are stored by name, so {parameter} cannot be positional."
                )
            if isinstance(parameter.default, FieldInfo):
                raise DefinitionError(
                    f"{owner}: write {parameter.name} as Annotated[TYPE, Field(...)]."
                )
            if isinstance(parameter.default, File):
                raise DefinitionError(
                    f"{owner}: a File cannot be the default of {parameter.name}. Use None, and "
                    "make the File in the function."
                )
        self._fixed = callables.fixed_arguments(fn)
        self._shape = inspect.Signature(parameters)
        self.parameters = {p.name: p for p in parameters if p.kind != Parameter.VAR_KEYWORD}
        # The name of its **kwargs, if it has them.
        self.rest = next((p.name for p in parameters if p.kind == Parameter.VAR_KEYWORD), None)
        callables.require_keywords(owner, fn, skip, self.required)

    @cached_property
    def codecs(self) -> dict[str, Codec]:
        """The codec of each parameter, and under "return" that of the result.

        They are built on first use, because an annotation may name a class defined further down.
        """
        try:
            annotated = self._annotated_codecs()
        except NameError as error:
            raise DefinitionError(f"{self.owner}: an annotation cannot be used: {error}") from None
        names = [*self._shape.parameters, "return"]
        return {name: annotated.get(name) or self._unannotated(name) for name in names}

    @cached_property
    def docstring(self) -> "Docstring":
        """The function's docstring, in any of the usual styles."""
        # Imported late, to keep `import agentops` quick.
        import docstring_parser

        return docstring_parser.parse(inspect.getdoc(self.fn) or "")

    @property
    def descriptions(self) -> dict[str, str]:
        """What the docstring says of each argument that it names."""
        return {arg.arg_name: arg.description or "" for arg in self.docstring.params}

    def check_annotations(self) -> None:
        """Refuse an annotation whose values cannot be stored. Raises DefinitionError.

        One that names a class defined further down, or in a module that is still being imported,
        is checked when `codecs` is first used.
        """
        with suppress(NameError, AttributeError):
            self._annotated_codecs()

    @property
    def required(self) -> list[str]:
        """The names of the parameters that have no default."""
        return [name for name, p in self.parameters.items() if p.default is Parameter.empty]

    def json_schema(
        self, descriptions: Mapping[str, str] = {}, more: Mapping[str, Codec] = {}
    ) -> dict[str, Json]:
        """Return the JSON schema of the arguments. `more` adds optional ones to it."""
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
        """Return whether the function accepts an argument of this name."""
        return name in self.parameters or self.rest is not None

    def taken_from(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """Return those of the arguments that the function accepts."""
        return {name: value for name, value in arguments.items() if self.takes(name)}

    def bind(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """Return the arguments of a Python call by name. Raises InvalidArguments."""
        try:
            named = self._shape.bind_partial(*args).arguments
        except TypeError as error:
            raise InvalidArguments(f"{self.owner}: {error}.") from None
        if given_twice := named.keys() & kwargs.keys():
            raise InvalidArguments(f"{self.owner}: {min(given_twice)!r} is given twice.")
        return {**named, **kwargs}

    def proposal(self, given: Mapping[str, Any]) -> dict[str, Json]:
        """Return the arguments as JSON, just as they were given.

        Defaults and validators have no part in it, because they may change before a replay.
        """
        try:
            proposed: dict[str, Json] = UNTYPED.encode(dict(given), exclude_unset=True)
        except Unstorable:
            # Only the annotation knows how to write this value, or can name what is wrong.
            return {
                name: self._lenient_json(name, value)
                for name, value in self.validate(given).items()
            }
        return proposed

    def input(self, given: Mapping[str, Any]) -> dict[str, Json]:
        """Validate the arguments, add the defaults, and return the JSON that is stored and run."""
        reader = STORED if self.takes_stored else GIVEN
        return self._with_defaults(given, partial(Codec.store_json, reader=reader))

    def decode(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Return the keyword arguments to call the function with, from a stored input."""
        return self._with_defaults(given, partial(Codec.decode, reader=STORED))

    def validate(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Return the arguments as their annotated types, without adding the defaults."""
        return self._convert(given, partial(Codec.decode, reader=STORED_BY_A_PLAN))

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
        """Return a stored result as its annotated type. Raises Unstorable."""
        # A copy, so that code which changes its result leaves the checkpoint alone.
        return self.codecs["return"].decode(storable(stored))

    def plain_result(self, stored: Json) -> Json:
        """Return a stored result without its tags, for a model or a plan to read."""
        # What only looks like a tag is the tool's own data, and stays.
        with suppress(Unstorable):
            if RESULT.read(stored, self.codecs["return"].expected) == stored:
                return stored
        return untagged(stored)

    def _annotated_codecs(self) -> dict[str, Codec]:
        hints = get_type_hints(callables.function_behind(self.fn), include_extras=True)
        codecs = {}
        for name in [*self._shape.parameters, "return"]:
            if name not in hints:
                continue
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
            if parameter.default is Parameter.empty:
                raise InvalidArguments(f"{self.owner}: the argument {name!r} is missing.")
            with self._codec_for(name) as codec:
                values[name] = convert(codec, parameter.default)
        # The declared parameters come first, in their own order.
        return {name: values[name] for name in self.parameters} | values

    def _convert(self, given: Mapping[str, Any], convert: Conversion) -> dict[str, Any]:
        if len(given) > MAX_ARGUMENTS:
            raise InvalidArguments(f"{self.owner}: a call has up to {MAX_ARGUMENTS} arguments.")
        values = {}
        for name, value in given.items():
            with self._codec_for(name) as codec:
                values[name] = convert(codec, value)
        return values

    def _lenient_json(self, name: str, value: Any) -> Json:
        with self._codec_for(name) as codec:
            return dump(codec.adapter, value, exclude_unset=True, lenient=True)

    @contextmanager
    def _codec_for(self, name: str) -> Iterator[Codec]:
        """Give the codec of an argument, and name the argument in an error from the block."""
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
