"""The tools and workflows that this process knows, by name."""

import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from agentops.sdk.errors import DefinitionError

if TYPE_CHECKING:
    from agentops.sdk.tools import Tool
    from agentops.sdk.workflows import Workflow

tools: "dict[str, Tool[..., Any]]" = {}
workflows: "dict[str, Workflow]" = {}

Definition = TypeVar("Definition", "Tool[..., Any]", "Workflow")


def register(known: dict[str, Definition], definition: Definition) -> None:
    name = definition.name
    if not re.fullmatch(r"\w[\w.-]{0,99}", name):
        raise DefinitionError(
            f"A name is up to 100 letters, digits, dots, dashes and underscores; got {name!r}."
        )
    if name in known and _origin(known[name].fn) != _origin(definition.fn):
        raise DefinitionError(
            f"Both {_origin(known[name].fn)} and {_origin(definition.fn)} are named {name!r}. "
            "Give one of them another name=."
        )
    known[name] = definition


def _origin(fn: Callable[..., Any]) -> str:
    return f"{fn.__module__}.{fn.__qualname__}"
