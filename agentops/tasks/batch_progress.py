"""Adds up the lines of a batch by where they stand. Every page, route and command uses this."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from uuid import UUID

from django.db.models import Case, Count, Expression, Q, QuerySet, Sum, When
from django.utils.translation import gettext, ngettext

from agentops.tasks import call_descriptions
from agentops.tasks.call_states import CallDescription, CallState, format_sums
from agentops.tasks.models import LARGE_FIELDS, OPEN_LINES, Batch, Line, LineStatus, Task
from approvals.models import Approval
from audit import phrases

# Beyond this many, lines under way are counted as that, and not by where each call stands.
MAX_LINES_DESCRIBED = 300
# A line says more than its call does about why that was never sent.
Standing = CallState | LineStatus
IN_ORDER: list[Standing] = [
    *(CallState.UNKNOWN, CallState.UNDO_FAILED, CallState.IN_FLIGHT, CallState.BEING_UNDONE),
    *(LineStatus.PENDING, LineStatus.RUNNING, LineStatus.APPROVED, LineStatus.SUCCEEDED),
    *(CallState.UNDONE, CallState.NOT_REPEATED, LineStatus.FAILED, LineStatus.DROPPED),
    *(LineStatus.REJECTED, LineStatus.DENIED, LineStatus.EXPIRED),
]

# A currency, a number of lines, and the sum of their amounts.
Row = tuple[str, int, Decimal | None]


@dataclass(frozen=True)
class Tally:
    """Some lines, and the sum of their amounts in each currency.

    Its text is in the active language, so whoever stores that has to switch the language off.
    """

    count: int
    amounts: list[str]

    def __str__(self) -> str:
        if not self.amounts:
            return self.lines
        amounts = phrases.listed(self.amounts)
        return gettext("{lines}, {amounts}").format(lines=self.lines, amounts=amounts)

    @property
    def lines(self) -> str:
        return ngettext("{count:,} line", "{count:,} lines", self.count).format(count=self.count)


@dataclass(frozen=True)
class Progress:
    """A batch, with a tally for each standing that some line has."""

    batch: Batch
    tallies: dict[Standing, Tally]

    @property
    def done(self) -> Tally:
        """The lines whose calls this batch has made, and has not undone or tried to."""
        return self.tallies.get(LineStatus.SUCCEEDED, Tally(0, []))

    @cached_property
    def has_request(self) -> bool:
        """False while its lines are first being judged, and if the policy has denied them all."""
        return Approval.objects.filter(pk=self.batch.pk).exists()

    def __str__(self) -> str:
        parts = (f"{standing.label}: {tally}" for standing, tally in self.tallies.items())
        return f"{self.batch.title}. {'. '.join(parts)}."


def tally(lines: QuerySet[Line]) -> Tally:
    """Count these lines, and add up their amounts."""
    return tally_of(list(lines.values_list("currency").annotate(Count("pk"), Sum("amount"))))


def holds(condition: Q) -> Expression:
    """Return a column that says whether a line meets the condition, to group lines by."""
    return Case(When(condition, then=True), default=False)


def tally_of(rows: Sequence[Row]) -> Tally:
    """Add up rows that have been read already."""
    amounts = format_sums((currency, amount) for currency, _, amount in rows if amount is not None)
    return Tally(sum(count for _, count, _ in rows), amounts)


def of_batch(batch: Batch) -> Progress:
    """Say where the lines of a batch stand."""
    # One statement, so that a line which ends meanwhile is still counted once.
    open_task = Case(When(status__in=OPEN_LINES, then="task"))
    groups = batch.lines.values_list("status", "call_state", open_task, "currency")
    rows = list(groups.annotate(Count("pk"), Sum("amount")))
    calls = calls_of([row[2] for row in rows if row[2]][:MAX_LINES_DESCRIBED])
    by_standing: dict[Standing, list[Row]] = defaultdict(list)
    for status, call_state, task_id, currency, count, amount in rows:
        by_standing[standing(status, call_state, calls.get(task_id))].append(
            (currency, count, amount)
        )
    return Progress(batch, {s: tally_of(by_standing[s]) for s in IN_ORDER if s in by_standing})


def of_tasks(tasks: Sequence[Task]) -> list[Progress]:
    """Say where the lines of these tasks' batches stand, the oldest batch first."""
    return list(map(of_batch, Batch.objects.filter(task__in=tasks).order_by("created_at")))


def calls_of(task_ids: Sequence[UUID]) -> dict[UUID, CallDescription]:
    """Describe the call of each of these lines' tasks, unless it has not begun one."""
    tasks = list(Task.objects.filter(pk__in=task_ids).defer(*LARGE_FIELDS))
    described = call_descriptions.of_tasks(tasks) if tasks else {}
    return {id: found.calls[-1] for id, found in described.items() if found.calls}


def standing(status: str, call_state: str, call: CallDescription | None) -> Standing:
    """Return where a line stands. `call` describes its call, if that has been looked up."""
    state = call.state if call else CallState(call_state) if call_state else None
    if state == CallState.NOT_SENT and status == LineStatus.RUNNING:
        return LineStatus.APPROVED
    if state is None or state in (CallState.NOT_SENT, CallState.NOT_DONE):
        return LineStatus(status)
    return LineStatus.SUCCEEDED if state in (CallState.DONE, CallState.PERMANENT) else state
