"""What `run.batch` takes and gives: its bounds, the check of its lines, and each line's result."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby, islice
from typing import Any, Literal

from agentops.sdk.errors import InvalidArguments
from agentops.sdk.files import File, as_evidence
from agentops.sdk.summaries import shorten
from agentops.sdk.tools import Tool
from agentops.sdk.values import Json

MAX_LINES = 10_000
# Of the arguments of all lines together. A worker holds them in memory.
MAX_BATCH_BYTES = 32 * 1024 * 1024
MAX_AT_ONCE = 100
DEFAULT_AT_ONCE = 10

Arguments = dict[str, Json]


@dataclass(frozen=True)
class LineResult:
    """What became of one line of a batch."""

    status: Literal["succeeded", "failed", "dropped", "rejected", "denied", "expired"]
    # What the tool returned, if the line succeeded.
    result: Any = None
    # Why it did not succeed. For a line that did, this says that its result was lost.
    error: str | None = None
    # The result as it is stored, for a plan to hand on to another tool.
    stored_result: Json = field(default=None, repr=False, compare=False)


@dataclass(frozen=True)
class ProposedBatch:
    """A call of `run.batch` whose options have been checked."""

    tool: Tool[..., Any]
    lines: Sequence[Mapping[str, Any]]
    title: str
    # The files of each line.
    evidence: Sequence[Sequence[File]]
    at_once: int

    def proposals(self) -> list[Arguments]:
        """Return each line as it was given, which a replay has to give again."""
        return self._converted(self.tool.signature.proposal)

    def inputs(self) -> list[Arguments]:
        """Return each line as it is stored. Raises InvalidArguments, which names every bad line."""
        return self._converted(self.tool.signature.input)

    def _converted(self, convert: Callable[[Mapping[str, Any]], Arguments]) -> list[Arguments]:
        converted, size = [], 0
        numbers_by_mistake = defaultdict(list)
        for number, line in enumerate(self.lines, 1):
            try:
                if not isinstance(line, Mapping):
                    raise InvalidArguments(f"a line is a dict; got {type(line).__name__}.")
                self.tool.signature.check_from_python(line)
                converted.append(convert(line))
            except InvalidArguments as error:
                numbers_by_mistake[str(error)].append(number)
                continue
            if (size := size + len(json.dumps(converted[-1]))) > MAX_BATCH_BYTES:
                raise InvalidArguments(f"batch: its lines may have {MAX_BATCH_BYTES:,} bytes.")
        if not numbers_by_mistake:
            return converted
        if convert != self.tool.signature.input:
            # This raises too, and also names the mistakes that only the full check finds.
            self.inputs()
        raise invalid_lines(numbers_by_mistake)


def propose(
    tool: Tool[..., Any],
    lines: Iterable[Mapping[str, Any]],
    title: str | None,
    evidence: Iterable[Iterable[File] | File] | None,
    at_once: int,
) -> ProposedBatch:
    """Check the arguments of `run.batch`, but not yet each line. Raises InvalidArguments."""
    if not isinstance(tool, Tool):
        raise InvalidArguments(f"batch takes a tool; got {tool!r}.")
    if isinstance(lines, Mapping | str) or not isinstance(lines, Iterable):
        raise InvalidArguments("batch takes a list of lines, each a dict of the tool's arguments.")
    if len(listed := list(islice(lines, MAX_LINES + 1))) > MAX_LINES:
        raise InvalidArguments(f"A batch has up to {MAX_LINES:,} lines. Split it into several.")
    if type(at_once) is not int or not 1 <= at_once <= MAX_AT_ONCE:
        raise InvalidArguments(f"at_once must be from 1 to {MAX_AT_ONCE}; got {at_once!r}.")
    given = [()] * len(listed) if evidence is None else list(islice(evidence, MAX_LINES + 1))
    if len(given) != len(listed):
        raise InvalidArguments(
            f"evidence has a list of files for each line, so {len(listed):,} lists; "
            f"got {len(given):,}."
        )
    title = shorten(str(title or f"Batch of {tool.name}"))
    return ProposedBatch(tool, listed, title, list(map(as_evidence, given)), at_once)


def invalid_lines(numbers_by_mistake: Mapping[str, list[int]]) -> InvalidArguments:
    """Return the error that names every invalid line, by what is wrong with it."""
    mistakes = (f"{name_lines(numbers)}: {why}" for why, numbers in numbers_by_mistake.items())
    return InvalidArguments(" ".join(["The batch was not started.", *mistakes]))


def name_lines(numbers: Iterable[int]) -> str:
    """Return the numbers as "Line 3" or "Lines 3, 7-9"."""
    in_order = sorted(numbers)
    stretches = []
    # Consecutive numbers are all equally far from their places in the list.
    for _, stretch in groupby(enumerate(in_order), key=lambda pair: pair[1] - pair[0]):
        first, *rest = (number for _, number in stretch)
        stretches.append(f"{first}-{rest[-1]}" if rest else str(first))
    return f"Line{'s' * (len(in_order) != 1)} {', '.join(stretches)}"
