"""Counts the exceptions among a batch's lines, and words them as its request's warnings."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from uuid import UUID

from django.db.models import Count, Q, Sum
from django.utils import translation

from agentops.guards import line_flags
from agentops.tasks import batch_progress
from agentops.tasks.batch_progress import Row, Tally, holds
from agentops.tasks.models import IS_KEPT, NOT_STARTED, Batch, Flag
from approvals.wording import line_count
from audit.messages import Wording

MAX_OTHER_BATCHES = 3
NO_LINE = Q(pk__in=[])


class BatchCaution(Wording):
    """The wording of the warnings about a batch."""

    LINES_FLAGGED = "{flag}: {lines}."
    LINES_IN_LATER_BATCH = "A later batch repeats some of these lines ({count}): {title}."


@dataclass(frozen=True)
class FlaggedLines:
    """The lines that have one flag."""

    flag: Flag
    kept: Tally
    # How many more have it, and would be kept if the reader had not marked them to be dropped.
    marked: int
    # How many more have it, but were dropped or turned down or have failed.
    out: int


def by_flag(batch: Batch, is_marked: Q = NO_LINE) -> list[FlaggedLines]:
    """Return the flags that any line has, the most serious first.

    `is_marked` is the condition for the lines that the reader has marked to be dropped.
    """
    columns = ("flags", holds(IS_KEPT), holds(is_marked), "currency")
    groups = batch.lines.exclude(flags=[]).values_list(*columns)
    kept: dict[str, list[Row]] = defaultdict(list)
    marked, out = Counter[str](), Counter[str]()
    for flags, is_kept, has_mark, currency, count, amount in groups.annotate(
        Count("pk"), Sum("amount")
    ):
        for flag in flags:
            if not is_kept:
                out[flag] += count
            elif has_mark:
                marked[flag] += count
            else:
                kept[flag].append((currency, count, amount))
    return [
        FlaggedLines(flag, batch_progress.tally_of(kept[flag]), marked[flag], out[flag])
        for flag in Flag
        if kept[flag] or marked[flag] or out[flag]
    ]


def warnings(flagged: list[FlaggedLines]) -> list[str]:
    """Return a sentence for each flag that a kept line has. A mark drops nothing yet."""
    # `call_warnings.in_active_language` finds the label of a flag again by its code.
    with translation.override(None):
        return [
            BatchCaution.LINES_FLAGGED(
                flag=each.flag.label, flag_code=each.flag.value, lines=line_count(count)
            )
            for each in flagged
            if (count := each.kept.count + each.marked)
        ]


def later_batches(batch: Batch) -> list[tuple[str, UUID]]:
    """Return a warning for each later batch that repeats unsent lines, with the id of its task.

    A line's own flags are set when its batch is made, and so know only of earlier ones.
    """
    unsent = batch.lines.filter(status__in=NOT_STARTED).values("repeat_key")
    later = line_flags.lines_of_other_batches(batch).filter(batch__created_at__gt=batch.created_at)
    repeats = later.filter(repeat_key__in=unsent).values_list("batch__title", "batch__task")
    return [
        (BatchCaution.LINES_IN_LATER_BATCH(count=f"{count:,}", title=title), task)
        for title, task, count in repeats.annotate(Count("pk"))[:MAX_OTHER_BATCHES]
    ]
