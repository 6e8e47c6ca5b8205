"""One reviewer's part in a batch: the lines that are theirs to decide, and those they have marked.

A mark drops nothing yet. It is the reviewer's own, can be taken back, and is stored so that it
survives a reload. Their approval then drops the marked lines.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import zip_longest
from typing import NamedTuple

from django.db import transaction
from django.db.models import Count, Func, IntegerField, Q, QuerySet, Sum

from agentops.accounts import users
from agentops.accounts.callers import Caller
from agentops.sdk.values import digest
from agentops.tasks import batch_progress
from agentops.tasks.batch_progress import Row, Tally, holds
from agentops.tasks.models import IS_KEPT, OPEN_LINES, Batch, DropList, Line, LineStatus
from approvals import tranches
from approvals.kinds import Choice
from approvals.models import Approval, Status, Tranche


@dataclass(frozen=True)
class VoteRow:
    """Some lines, with the group of each vote that they need and whoever has given it."""

    tally: Tally
    votes: tuple[tuple[str, str | None], ...]


class LineGroup(NamedTuple):
    """Lines that are alike in all that the page adds up by."""

    status: str
    tranche: int | None
    is_kept: bool
    is_marked: bool
    row: Row


class Review:
    """What the caller can decide of a batch now."""

    def __init__(self, caller: Caller, approval: Approval, batch: Batch) -> None:
        self.checker, self.approval, self.batch = caller.checker, approval, batch
        self.tranches = self.decidable(Choice.APPROVE)
        self._drop_list = DropList.objects.filter(batch=batch, user=self.checker.id)

    def decidable(self, choice: str) -> list[Tranche]:
        """Return the tranches that this choice of theirs would apply to."""
        return tranches.decidable(self.approval, self.checker, choice)

    @property
    def is_mine(self) -> Q:
        """The condition for the lines that they can approve."""
        return Q(status=LineStatus.PENDING, tranche__in=[each.pk for each in self.tranches])

    @property
    def is_marked(self) -> Q:
        """The condition for those of them that they have marked."""
        numbers = Func("numbers", function="unnest", output_field=IntegerField())
        return self.is_mine & Q(number__in=self._drop_list.values_list(numbers))

    @cached_property
    def marked(self) -> list[int]:
        """The numbers of the marked lines."""
        lines = self.batch.lines.filter(self.is_marked).order_by("number")
        return list(lines.values_list("number", flat=True))

    @property
    def unmarked_lines(self) -> QuerySet[Line]:
        """The batch's lines as they would be after the drop."""
        return self.batch.lines.exclude(self.is_marked) if self.marked else self.batch.lines.all()

    @property
    def version(self) -> str:
        """A text that changes with what their Approve button would do, as a second tab may."""
        return digest([[each.pk for each in self.tranches], self.marked])[:32]

    @transaction.atomic
    def mark(self, numbers: Iterable[int], *, to_drop: bool) -> None:
        """Mark these lines, or take their marks away."""
        DropList.objects.get_or_create(batch=self.batch, user_id=self.checker.id)
        drop_list = self._drop_list.select_for_update().get()
        before = set(drop_list.numbers)
        drop_list.numbers = sorted(before.union(numbers) if to_drop else before.difference(numbers))
        drop_list.save()

    @property
    def kept(self) -> Tally:
        """The lines that would be kept after the drop."""
        return self._tally(lambda each: each.is_kept and not each.is_marked)

    @property
    def to_drop(self) -> Tally:
        return self._tally(lambda each: each.is_marked)

    @property
    def to_approve(self) -> Tally:
        return self._open_in(self.tranches, with_marked=False)

    @cached_property
    def to_reject(self) -> Tally:
        return self._open_in(self.decidable(Choice.REJECT))

    @cached_property
    def to_recall(self) -> Tally:
        return self._open_in(self.decidable(Choice.RECALL))

    @property
    def to_stop(self) -> Tally:
        return self._tally(lambda each: each.is_kept and each.status in OPEN_LINES)

    def vote_rows(self) -> list[VoteRow]:
        """Return the votes that the kept lines need, with one row for lines that are alike."""
        standing = self.approval.tranches.filter(status__in=[Status.PENDING, Status.APPROVED])
        votes = {
            each.pk: tuple(zip_longest(each.terms.queue(), map(users.name_of, each.voters)))
            for each in standing.filter(is_automatic=False)
        }
        rows = defaultdict(list)
        for group in self._groups:
            if group.tranche in votes and group.is_kept and not group.is_marked:
                rows[votes[group.tranche]].append(group.row)
        in_order = sorted(rows, key=lambda each: (len(each), str(each)))
        return [VoteRow(batch_progress.tally_of(rows[each]), each) for each in in_order]

    def _open_in(self, theirs: list[Tranche], *, with_marked: bool = True) -> Tally:
        ids = {tranche.pk for tranche in theirs}
        return self._tally(
            lambda each: (
                each.tranche in ids
                and each.is_kept
                and each.status in OPEN_LINES
                and (with_marked or not each.is_marked)
            )
        )

    def _tally(self, counts: Callable[[LineGroup], bool]) -> Tally:
        return batch_progress.tally_of([group.row for group in self._groups if counts(group)])

    @cached_property
    def _groups(self) -> list[LineGroup]:
        # Each pass over 10,000 lines takes a noticeable time, so one serves all of the tallies.
        columns = ("status", "tranche", holds(IS_KEPT), holds(self.is_marked), "currency")
        rows = self.batch.lines.values_list(*columns).annotate(Count("pk"), Sum("amount"))
        return [LineGroup._make([*row[:4], row[4:]]) for row in rows]
