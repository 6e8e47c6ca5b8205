"""Lines up the steps of a rerun or a dry run with those of its original."""

from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import zip_longest

from agentops.console import timeline
from agentops.console.timeline import Entry
from agentops.sdk.values import digest
from agentops.tasks.models import Task

MAX_STEPS = 200


@dataclass(frozen=True)
class Row:
    """A step of each run, or of only one."""

    old: Entry | None
    new: Entry | None

    @property
    def is_same(self) -> bool:
        """Whether both asked for the same, and got the same."""
        if not (self.old and self.new and _asked(self.old) == _asked(self.new)):
            return False
        return _got(self.old) == _got(self.new)


@dataclass(frozen=True)
class Comparison:
    rows: list[Row]
    # False if either run has more steps than are compared.
    is_complete: bool


def compare(original: Task, rerun: Task) -> Comparison:
    """Compare the two from the first step that the rerun has not copied."""
    old, new = (_entries(task, rerun.from_step or 1) for task in (original, rerun))
    is_complete = max(len(old), len(new)) <= MAX_STEPS
    old, new = old[:MAX_STEPS], new[:MAX_STEPS]
    matcher = SequenceMatcher(None, [*map(_asked, old)], [*map(_asked, new)], autojunk=False)
    rows = [
        Row(*pair)
        for _, old_start, old_end, new_start, new_end in matcher.get_opcodes()
        for pair in zip_longest(old[old_start:old_end], new[new_start:new_end])
    ]
    return Comparison(rows, is_complete)


def _entries(task: Task, first: int) -> list[Entry]:
    steps = list(task.steps.filter(position__gte=first).order_by("position")[: MAX_STEPS + 1])
    calls = timeline.calls_by_last_step(steps)
    return [Entry(step.created_at, step, call=calls.get(step.pk)) for step in steps]


def _asked(entry: Entry) -> str:
    """A reply is lined up by the calls that it proposes, since its words seldom repeat."""
    assert entry.step is not None
    if entry.reply:
        return digest([[call.tool, call.args] for call in entry.reply.proposals])
    return digest([entry.step.tool, entry.step.input])


def _got(entry: Entry) -> str:
    assert entry.step is not None
    return entry.reply.text if entry.reply else digest([entry.step.output, entry.step.error])
