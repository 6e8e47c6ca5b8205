import re
from typing import Any, TypeVar

from agentops.sdk.callables import are_bound_differently, origin
from agentops.sdk.errors import DefinitionError

Definition = TypeVar("Definition", bound=Any)


def register(known: dict[str, Definition], definition: Definition) -> None:
    name = definition.name
    require_name(name)
    if name in known and origin(known[name].fn) != origin(definition.fn):
        raise DefinitionError(
            f"Both {origin(known[name].fn)} and {origin(definition.fn)} are named {name!r}. "
            "Give one of them another name=."
        )
    if name in known and are_bound_differently(known[name].fn, definition.fn):
        raise DefinitionError(
            f"{origin(definition.fn)} is already named {name!r}, for another object or other "
            "arguments. Give one of them another name=."
        )
    definition.signature.check_annotations()
    known[name] = definition


def require_name(name: str) -> None:
    """The names of tools, workflows and events are all safe in a URL or a command."""
    if not isinstance(name, str) or not re.fullmatch(r"\w[\w.:-]{0,99}", name):
        raise DefinitionError(
            f"A name is up to 100 letters, digits and any of . : - _; got {name!r:.120}."
        )
