"""The table on a batch's page: which lines it has, in what order, and the same as CSV."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import Any

from django import forms
from django.core.paginator import Page, Paginator
from django.db.models import Case, Count, Expression, F, Q, QuerySet, Sum, When
from django.http import QueryDict
from django.utils.translation import gettext_lazy, pgettext_lazy

from agentops.console.filters import MAX_SEARCH_CHARS
from agentops.console.forms import require_valid_query
from agentops.sdk import registry
from agentops.sdk.batches import MAX_LINES
from agentops.sdk.files import files_in
from agentops.sdk.money import NUMBER
from agentops.sdk.values import Json
from agentops.sdk.values.tags import untagged
from agentops.tasks import batch_progress
from agentops.tasks.batch_progress import Standing, Tally, holds
from agentops.tasks.call_states import CallDescription
from agentops.tasks.models import OPEN_LINES, Batch, Flag, Line, LineStatus
from agentops.tasks.plain_words import plain_name, plain_reasons_of_call, plain_text
from audit import export
from audit.text import folded

ROWS_PER_PAGE = 50
# The lines that the reader has marked to be dropped, and those that wait for their decision.
MARKED, MINE = "marked", "mine"
SORT_COLUMNS = {
    "line": "number",
    "payee": "payee",
    "reference": "reference",
    "amount": "amount",
    "status": "status",
}
CSV_COLUMNS = [
    *("line", "status", "summary", "payee", "reference", "amount", "currency"),
    *("exceptions", "notes", "reasons", "error", "arguments", "task"),
]


class TableForm(forms.Form):
    """The table's part of the page's address. The inbox's filters have the other names."""

    find = forms.CharField(required=False, max_length=MAX_SEARCH_CHARS)
    flag = forms.ChoiceField(
        required=False,
        label=pgettext_lazy("of a line", "Exception"),
        choices=[("", gettext_lazy("All lines")), *Flag.choices],
    )
    status = forms.ChoiceField(
        required=False,
        label=gettext_lazy("Status"),
        choices=[
            ("", gettext_lazy("Any status")),
            (MINE, gettext_lazy("Yours to decide")),
            (MARKED, gettext_lazy("Marked to drop")),
            *LineStatus.choices,
        ],
    )
    line = forms.IntegerField(required=False, min_value=1, max_value=MAX_LINES)
    sort = forms.ChoiceField(
        required=False,
        choices=[(sign + name, name) for name in SORT_COLUMNS for sign in ("", "-")],
    )


@dataclass(frozen=True)
class LineRow:
    line: Line
    standing: Standing
    call: CallDescription | None
    is_mine: bool
    is_marked: bool
    reasons: list[str]
    # Its arguments that have no column, on one line.
    details: str
    documents: list[Json]


@dataclass(frozen=True)
class Matching:
    """The lines that pass the filters, and how many of them are the reader's, and marked."""

    tally: Tally
    mine: int
    marked: int


class LineTable:
    """The lines that one reader has asked for. Raises BadRequest for an invalid query."""

    def __init__(self, query: QueryDict, batch: Batch, *, is_mine: Q, is_marked: Q) -> None:
        self.form, self.batch = TableForm(query), batch
        self.chosen = require_valid_query(self.form)
        self._page_number = query.get("page")
        self._is_mine, self._is_marked = is_mine, is_marked

    @property
    def is_filtered(self) -> bool:
        return any(value for name, value in self.chosen.items() if name != "sort")

    def lines(self) -> QuerySet[Line]:
        """Return the lines that pass the filters, in no order."""
        lines, chosen = self.batch.lines.all(), self.chosen
        if status := chosen["status"]:
            special = {MINE: self._is_mine, MARKED: self._is_marked}
            lines = lines.filter(special.get(status, Q(status=status)))
        if chosen["flag"]:
            lines = lines.filter(flags__contains=[chosen["flag"]])
        if chosen["line"]:
            lines = lines.filter(number=chosen["line"])
        return lines.filter(*map(_has_word, folded(chosen["find"]).split()))

    @cached_property
    def matching(self) -> Matching:
        """Add up the lines that pass the filters."""
        groups = self.lines().values_list(holds(self._is_mine), holds(self._is_marked), "currency")
        rows = list(groups.annotate(Count("pk"), Sum("amount")))
        return Matching(
            batch_progress.tally_of([row[2:] for row in rows]),
            mine=sum(count for is_mine, _, _, count, _ in rows if is_mine),
            marked=sum(count for _, is_marked, _, count, _ in rows if is_marked),
        )

    def page(self) -> "Page[Line]":
        """Return the page that is asked for, or the last one if there are fewer."""
        paginator = Paginator(self._in_order().defer("search"), ROWS_PER_PAGE)
        # This spares it a count of its own.
        vars(paginator)["count"] = self.matching.tally.count
        return paginator.get_page(self._page_number)

    def rows(self, lines: list[Line]) -> list[LineRow]:
        """Return a row for each of these lines."""
        calls = batch_progress.calls_of([line.task_id for line in lines if line.task_id])
        shown = Line.objects.filter(pk__in=[line.pk for line in lines])
        mine = set(shown.filter(self._is_mine).values_list("pk", flat=True))
        marked = set(shown.filter(self._is_marked).values_list("pk", flat=True))
        tool = registry.tools.get(self.batch.tool)
        rows = []
        for line in lines:
            call = calls.get(line.task_id) if line.task_id else None
            rows.append(
                LineRow(
                    line,
                    batch_progress.standing(line.status, line.call_state, call),
                    call,
                    is_mine=line.pk in mine,
                    is_marked=line.pk in marked,
                    reasons=_reasons(line),
                    details=_details(line, tool.amount if tool else None),
                    documents=[*line.evidence, *files_in(untagged(line.args))],
                )
            )
        return rows

    def as_csv(self) -> Iterator[str]:
        """Yield every line that passes the filters, in the table's order."""
        marked = set(self.batch.lines.filter(self._is_marked).values_list("pk", flat=True))
        started = self.batch.lines.filter(status__in=OPEN_LINES).exclude(task=None)
        calls = batch_progress.calls_of(list(started.values_list("task", flat=True)))
        cells = (
            _cells(line, calls.get(line.task_id) if line.task_id else None, line.pk in marked)
            for line in self._in_order().defer("search")
        )
        return export.csv_lines(CSV_COLUMNS, cells)

    def _in_order(self) -> QuerySet[Line]:
        if sort := self.chosen["sort"]:
            column = F(SORT_COLUMNS[sort.removeprefix("-")])
            is_descending = sort.startswith("-")
            return self.lines().order_by(column.desc() if is_descending else column, "number")
        return self.lines().order_by(_what_needs_a_look_first(self._is_mine), "number")


def _what_needs_a_look_first(is_mine: Q) -> Expression:
    """Rank what has gone wrong, then the exceptions that are open to a decision, then the rest."""
    is_undecided = Q(status=LineStatus.PENDING)
    ranked = [
        Q(status__in=[LineStatus.FAILED, LineStatus.DENIED]),
        # A line's flags are in this same order.
        *(is_undecided & Q(flags__0=flag) for flag in Flag),
        is_mine,
        is_undecided,
        Q(status=LineStatus.RUNNING),
    ]
    return Case(*(When(each, then=rank) for rank, each in enumerate(ranked)), default=len(ranked))


def _has_word(word: str) -> Q:
    """Return the condition for a word. "£1,525" or "1525元" finds 1525.00, and "#7" finds "7"."""
    bare = re.sub(r"(?<=\d)元$", "", word.strip("#$€£¥")) or word
    has_it = Q(search__contains=bare)
    if re.fullmatch(NUMBER, bare):
        has_it |= Q(amount=Decimal(re.sub(r"[,_']", "", bare)))
    return has_it


def _reasons(line: Line) -> list[str]:
    return plain_reasons_of_call(line.reasons, line.args, line.amount is not None)


def _details(line: Line, amount_argument: object) -> str:
    texts = {name: plain_text(v) for name, v in line.args.items() if name != amount_argument}
    shown = (line.payee, line.reference, "")
    return " · ".join(f"{plain_name(n)}: {text}" for n, text in texts.items() if text not in shown)


def _cells(line: Line, call: CallDescription | None, is_marked: bool) -> dict[str, Any]:
    standing = batch_progress.standing(line.status, line.call_state, call)
    return vars(line) | {
        "line": line.number,
        "status": "Marked to drop" if is_marked else str(standing.label),
        "amount": None if line.amount is None else f"{line.amount:f}",
        "exceptions": "; ".join(str(Flag(flag).label) for flag in line.flags),
        "notes": " ".join(line.notes),
        "reasons": " ".join(_reasons(line)),
        "arguments": untagged(line.args),
        "task": line.task_id,
    }
