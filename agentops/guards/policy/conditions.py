"""The conditions of rules and plans, in the Common Expression Language."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from agentops.sdk.errors import suggest

VARIABLES = [
    "args",
    "tool",
    "workflow",
    "team",
    "category",
    "amount",
    "currency",
    "confidence",
    "metadata",
    "user",
    "commands",
    "paths",
]
MAX_CHARS = 2000
TYPES = {"int", "uint", "double", "string", "bytes", "bool", "list", "map", "type", "null_type"}
FUNCTIONS = {"size", "contains", "startsWith", "endsWith", "matches", "timestamp", "duration"}
FUNCTIONS |= {"int", "uint", "double", "string", "bytes", "type", "dyn"}
FUNCTIONS |= {f"get{part}" for part in ("FullYear", "Month", "Date", "DayOfMonth", "DayOfWeek")}
FUNCTIONS |= {f"get{part}" for part in ("DayOfYear", "Hours", "Minutes", "Seconds", "Milliseconds")}


class Undecidable(Exception):
    """It cannot be said whether a rule matches, for example because an argument is missing."""


class Condition:
    """A compiled condition. Making one raises ValueError if its source is not valid."""

    def __init__(self, source: str) -> None:
        # The import takes a third of a second, which most commands do not need to spend.
        import cel

        if len(source) > MAX_CHARS:
            raise ValueError(f"a condition has up to {MAX_CHARS:,} characters")
        try:
            self._program = cel.compile(source)
        except ValueError as error:
            cause = re.search(r"ERROR: <input>:\d+:\d+: (.{,150})", str(error))
            hint = "; a condition names a result without $" if "$" in source else ""
            raise ValueError(f"this is not CEL: {cause[1] if cause else error}{hint}") from None
        for name in set(filter(str.isalnum, self._program.functions())) - FUNCTIONS:
            raise ValueError(f"CEL has no function {name!r}. {suggest(name, FUNCTIONS)}")
        self.source = source

    def __str__(self) -> str:
        return self.source

    @property
    def names(self) -> set[str]:
        """The variables that it needs, without those that it binds itself and CEL's types."""
        bound = re.findall(r"\.(?:all|exists|exists_one|filter|map)\(\s*(\w+)", self.source)
        names = set(self._program.variables()) - set(bound)
        return names - TYPES if "type(" in self.source else names

    def holds(self, values: Mapping[str, Callable[[], Any]]) -> bool:
        """Whether the condition is true. Raises Undecidable.

        `values` has a function for each variable, which returns its value.
        """
        # Only the values that it names are fetched. Some cost a query, and CEL refuses some text.
        context = {name: values[name]() for name in self._program.variables() if name in values}
        try:
            answer = self._program.execute(context)
        except KeyError as error:
            raise Undecidable(f"there is no {error}") from None
        except Exception as error:
            raise Undecidable(re.split(r"[:.] ", str(error))[0][:100]) from None
        if not isinstance(answer, bool):
            raise Undecidable("its condition is neither true nor false")
        return answer
