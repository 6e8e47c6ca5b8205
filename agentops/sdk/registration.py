"""The rules for giving a name to a tool or workflow. To find one by its name, use `registry`."""

import re
from collections.abc import Callable
from typing import Any, Protocol, TypeVar

from agentops.sdk.callables import are_bound_differently, dotted_path
from agentops.sdk.errors import DefinitionError
from agentops.sdk.signature import Signature


class Definition(Protocol):
    """What a tool and a workflow have in common."""

    name: str
    fn: Callable[..., Any]
    signature: Signature


D = TypeVar("D", bound=Definition)


def register(known: dict[str, D], definition: D) -> None:
    """Add a tool or workflow to the known ones, under its name. Raises DefinitionError.

    The same function may be declared again, as it is when its module is reloaded.
    """
    name = definition.name
    require_name(name)
    if name in known:
        _require_same_function(name, known[name].fn, definition.fn)
    definition.signature.check_annotations()
    known[name] = definition


def require_name(name: str) -> None:
    """Refuse a name for a tool, workflow or event that is not safe in a URL or a command."""
    if not isinstance(name, str) or not re.fullmatch(r"\w[\w.:-]{0,99}", name):
        raise DefinitionError(
            f"A name is up to 100 letters, digits and any of . : - _; got {name!r:.120}."
        )


def _require_same_function(name: str, old: Callable[..., Any], new: Callable[..., Any]) -> None:
    if dotted_path(old) != dotted_path(new):
        raise DefinitionError(
            f"Both {dotted_path(old)} and {dotted_path(new)} are named {name!r}. "
            "Give one of them another name=."
        )
    if are_bound_differently(old, new):
        raise DefinitionError(
            f"{dotted_path(new)} is already named {name!r}, for another object or other "
            "arguments. Give one of them another name=."
        )
