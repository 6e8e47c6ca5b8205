"""A tool whose facts come from the policy: an outside agent's own, or an MCP server's."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any, cast

from agentops.guards.coding import paths
from agentops.guards.declared_amounts import argument_at, read_amount
from agentops.guards.policy.schema import Declaration
from agentops.guards.policy.versions import Version
from agentops.sdk.errors import Permanent
from agentops.sdk.money import Money
from agentops.sdk.summaries import MAX_SUMMARY_CHARS, shorten
from agentops.sdk.tools import Tool
from agentops.sdk.values import Json, as_text
from approvals.reasons import Reason

PLACEHOLDER = re.compile(r"\{(?:args\.)?([\w.-]+)\}")
MAX_TOOLS_KEPT = 256
# The keys of a declaration that are also options of a tool, with the same meaning.
COPIED_OPTIONS = {
    "effect",
    "category",
    "irreversible",
    "loop_allowed",
    "unique",
    "redact",
    "timeout",
    "settle",
}


class ToolError(Exception):
    """A tool that runs elsewhere ended with an error, and may have had its effect."""


class DeclaredTool(Tool[..., Json]):
    """A tool whose options come from one version of the policy.

    `hinted` is what a trusted server says of the tool. It counts only if the policy says nothing.
    """

    def __init__(
        self,
        fn: Callable[..., Json],
        name: str,
        version: Version,
        hinted: Declaration | None = None,
    ) -> None:
        found = version.policy.declaration_of(name) or hinted
        self.version, self.hinted, self.is_undeclared = version, hinted, found is None
        self.declaration = found or Declaration()
        options = self.declaration.model_dump(include=COPIED_OPTIONS)
        options["sensitive"] = found.sensitive if found else Reason.UNDECLARED()
        if self.declaration.amount:
            options["amount"] = self._money
        if self.declaration.effect == "read":
            options["category"] = "internal"
        super().__init__(fn, name=name, **cast(Any, options))

    def under(self, version: Version) -> "DeclaredTool":
        """Return the same tool as another version of the policy declares it."""
        return DeclaredTool(self.fn, self.name, version, self.hinted)

    def error(self, message: str, *, not_done: bool = False) -> Exception:
        """Return the exception for a failed call: a refusal only if nothing can have happened."""
        is_certain = not_done or self.effect == "read" or self.declaration.on_error == "not_done"
        return Permanent(message) if is_certain else ToolError(message)

    def sentence(self, input: Mapping[str, Json]) -> str:
        """Return the declared summary filled in, or the default one if that cannot be done."""

        def shown(placeholder: re.Match[str]) -> str:
            path = f"args.{placeholder[1]}"
            is_amount = path == self.declaration.amount
            return str(self._money(**input)) if is_amount else as_text(argument_at(path, input))

        with suppress(LookupError, TypeError, ValueError):
            text = PLACEHOLDER.sub(shown, self.declaration.summary)
            if 0 < len(text) <= MAX_SUMMARY_CHARS:
                return text
        return self._coding_sentence(input) or super().sentence(input)

    def _coding_sentence(self, input: Mapping[str, Json]) -> str:
        """Return the tool's name with its command or its files, or "" if the call has neither.

        It has no word of ours, because a task's title and the trail could not translate one.
        """
        kind, command = self.declaration.coding_agent, input.get("command")
        if kind == "shell" and isinstance(command, str):
            # A page would show a line break as a space, and so two commands as one.
            return shorten(f"{self.name}: " + command.strip().replace("\n", " ⏎ "))
        if kind == "edit" and (files := paths.named_in(input)):
            return shorten(f"{self.name}: {', '.join(files)}")
        return ""

    def _money(self, /, **args: Json) -> Money:
        return read_amount(self.declaration, args)


class OutsideTool(DeclaredTool):
    """A tool that an outside agent calls for itself, once it has claimed the go-ahead."""

    def __init__(self, name: str, version: Version) -> None:
        super().__init__(lambda **args: None, name, version)


@lru_cache(MAX_TOOLS_KEPT)
def outside_tool(name: str, version: Version) -> OutsideTool:
    """Return the outside tool of this name. Each call needs it three times, so it is kept."""
    return OutsideTool(name, version)


def coding_kind(tool: Tool[..., Any] | None) -> str | None:
    """Return "shell", "edit" or "other" for a coding agent's tool, and None for any other."""
    return tool.declaration.coding_agent if isinstance(tool, DeclaredTool) else None
