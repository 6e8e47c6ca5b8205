"""The conditions of rules and plans, in the Common Expression Language."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from agentops.sdk.errors import suggest

VARIABLES = ["args", "tool", "workflow", "category", "amount", "currency", "confidence"]
VARIABLES += ["metadata", "user"]
MAX_CHARS = 2000
TYPES = {"int", "uint", "double", "string", "bytes", "bool", "list", "map", "type", "null_type"}
FUNCTIONS = {"size", "contains", "startsWith", "endsWith", "matches", "timestamp", "duration"}
FUNCTIONS |= {"int", "uint", "double", "string", "bytes", "type", "dyn"}
FUNCTIONS |= {f"get{part}" for part in ("FullYear", "Month", "Date", "DayOfMonth", "DayOfWeek")}
FUNCTIONS |= {f"get{part}" for part in ("DayOfYear", "Hours", "Minutes", "Seconds", "Milliseconds")}


class Undecidable(Exception):
    """A rule can be said neither to match nor not to."""


class Condition:
    def __init__(self, source: str) -> None:
        # Here, because the import takes a third of a second that most commands can spare.
        import cel

        if len(source) > MAX_CHARS:
            raise ValueError(f"a condition has up to {MAX_CHARS:,} characters")
        try:
            self._program = cel.compile(source)
        except ValueError as error:
            cause = re.search(r"ERROR: <input>:\d+:\d+: (.{,150})", str(error))
            hint = "; a condition names a result without $" * ("$" in source)
            raise ValueError(f"this is not CEL: {cause[1] if cause else error}{hint}") from None
        for name in set(filter(str.isalnum, self._program.functions())) - FUNCTIONS:
            raise ValueError(f"CEL has no function {name!r}. {suggest(name, FUNCTIONS)}")
        self.source = source

    def __str__(self) -> str:
        return self.source

    @property
    def names(self) -> set[str]:
        bound = re.findall(r"\.(?:all|exists|exists_one|filter|map)\(\s*(\w+)", self.source)
        return (
            set(self._program.variables())
            - set(bound)
            - (TYPES if "type(" in self.source else set())
        )

    def holds(self, values: Mapping[str, Callable[[], Any]]) -> bool:
        # Only those that it names: some cost a query, and some text has no form in CEL.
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
