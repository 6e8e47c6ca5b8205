"""The filters of the task list and the inbox. They are in the URL, so a list can be shared."""

import re
from typing import Any
from urllib.parse import urlencode

from django import forms
from django.contrib.postgres.fields import ArrayField
from django.db import transaction
from django.db.models import Aggregate, Count, OuterRef, Q, QuerySet, Subquery, UUIDField
from django.http import QueryDict
from django.utils.translation import gettext_lazy, pgettext_lazy
from django_filters import BooleanFilter, CharFilter, ChoiceFilter, Filter, FilterSet, UUIDFilter

from agentops.accounts.callers import Caller
from agentops.accounts.models import User
from agentops.console.forms import require_valid_query
from agentops.console.ranges import RANGES
from agentops.health.figures import OUTCOMES
from agentops.sdk import registry
from agentops.tasks.models import State, Task, WaitingFor
from approvals.kinds import Kind
from approvals.models import Approval, Status
from audit import query_planner, search
from audit.now import now
from audit.query import id_range, word_in_event
from audit.visibility import Visibility

ID_PREFIX = r"[0-9a-fA-F-]{4,36}"
MAX_SEARCH_CHARS = 200
MAX_WORDS_IN_TRAIL = 8
MAX_EVENTS_PER_WORD = 5000
MIN_INDEXED_CHARS = 3
MAX_IDS_KEPT = 1000
KIND_LABELS = {
    Kind.CALL: gettext_lazy("Calls to approve"),
    Kind.BATCH: pgettext_lazy("filter", "Batches"),
    Kind.QUESTION: pgettext_lazy("filter", "Questions"),
    Kind.OUTCOME: gettext_lazy("Unknown outcomes"),
    Kind.ESCALATION: gettext_lazy("Stuck tasks"),
    Kind.CHANGE: gettext_lazy("Policy changes and releases"),
}
WAITING_LABELS = {
    WaitingFor.APPROVAL: pgettext_lazy("filter", "Waiting for approval"),
    WaitingFor.OUTCOME: pgettext_lazy("filter", "Waiting for outcome"),
    WaitingFor.PERSON: pgettext_lazy("filter", "Waiting for a person"),
    WaitingFor.TIMER: pgettext_lazy("filter", "Waiting for timer"),
    WaitingFor.EVENT: pgettext_lazy("filter", "Waiting for an event"),
    WaitingFor.CHILDREN: pgettext_lazy("filter", "Waiting for children"),
    WaitingFor.TURN: pgettext_lazy("filter", "Waiting for an earlier turn"),
    WaitingFor.HOST: pgettext_lazy("filter", "Waiting for a host"),
    WaitingFor.KILL_SWITCH: pgettext_lazy("filter", "Waiting for kill switch"),
    WaitingFor.BREAKER: pgettext_lazy("filter", "Waiting for a breaker"),
    WaitingFor.LIMIT: pgettext_lazy("filter", "Waiting for a limit"),
    WaitingFor.PAUSE: pgettext_lazy("filter", "Waiting for pause"),
    WaitingFor.CODE: pgettext_lazy("filter", "Waiting for code"),
}


class StrictFilterSet(FilterSet):
    """Raises BadRequest for an invalid value, which django-filter by itself would ignore."""

    # The base class allows None for both.
    data: QueryDict
    queryset: QuerySet[Any]

    def __init__(self, data: QueryDict, queryset: QuerySet[Any]) -> None:
        super().__init__(data, queryset)
        require_valid_query(self.form)

    @property
    def active(self) -> dict[str, Any]:
        """The value of each filter that is in use."""
        return {name: value for name, value in self.form.cleaned_data.items() if value}

    @property
    def query_string(self) -> str:
        """What to append to a link so that it keeps these filters."""
        return f"?{urlencode(self.active)}" if self.active else ""


class RegexFilter(Filter):
    field_class = forms.RegexField


class FirstIds(Aggregate):
    """The ids in a group of rows, or MAX_IDS_KEPT of them if it has more."""

    template = f"(array_agg(%(expressions)s))[:{MAX_IDS_KEPT}]"
    name = "FirstIds"
    output_field = ArrayField(UUIDField())


class TaskFilter(StrictFilterSet):
    # True once a word was in so many of the trail's events that older ones were not searched.
    is_search_cut_short = False

    q = CharFilter(method="filter_words", max_length=MAX_SEARCH_CHARS)
    id = RegexFilter(
        method="filter_id",
        regex=f"^{ID_PREFIX}$",
        strip=True,
        error_messages={"invalid": gettext_lazy("Give an id, or its start.")},
    )
    workflow = CharFilter()
    team = CharFilter(lookup_expr="iexact")
    conversation = CharFilter(strip=False)
    parent = UUIDFilter()
    state = ChoiceFilter(choices=State.choices)
    waiting_for = ChoiceFilter(
        label=pgettext_lazy("filter", "Waiting for"),
        empty_label=gettext_lazy("Waiting or not"),
        choices=[(each.value, WAITING_LABELS[each]) for each in WaitingFor],
    )
    outcome = ChoiceFilter(
        method="filter_outcome",
        label=pgettext_lazy("filter", "Outcome"),
        empty_label=gettext_lazy("Any outcome"),
        choices=[(value, outcome.label) for value, outcome in OUTCOMES.items()],
    )
    range = ChoiceFilter(
        method="filter_range",
        label=pgettext_lazy("filter", "Range"),
        empty_label=gettext_lazy("Any time"),
        choices=[(name, each.filter_label) for name, each in RANGES.items()],
    )

    def __init__(self, data: QueryDict, tasks: QuerySet[Task], teams: Visibility) -> None:
        super().__init__(data, tasks)
        # Whose events are searched.
        self.teams = teams

    def filter_words(self, tasks: QuerySet[Task], name: str, text: str) -> QuerySet[Task]:
        """Keep the tasks that have every word: in their title, workflow or id, or in their events.

        The events have each call's arguments and result, such as a payee or a receipt.
        """
        for number, word in enumerate(dict.fromkeys(text.split())):
            has_word = (
                Q(title__icontains=word) | Q(workflow__icontains=word) | Q(tool__icontains=word)
            )
            if re.fullmatch(ID_PREFIX, word):
                has_word |= Q(pk__range=id_range(word))
            # The trail's index cannot look for a shorter word, unless it is beyond ASCII.
            if number < MAX_WORDS_IN_TRAIL and (
                len(word) >= MIN_INDEXED_CHARS or not word.isascii()
            ):
                found = search.newest_tasks(
                    word_in_event(word), MAX_EVENTS_PER_WORD, self.teams.condition()
                )
                self.is_search_cut_short |= len(found) == MAX_EVENTS_PER_WORD
                has_word |= Q(pk__in=set(filter(None, found)))
            tasks = tasks.filter(has_word)
        return tasks

    def filter_id(self, tasks: QuerySet[Task], name: str, prefix: str) -> QuerySet[Task]:
        return tasks.filter(pk__range=id_range(prefix))

    def filter_outcome(self, tasks: QuerySet[Task], name: str, outcome: str) -> QuerySet[Task]:
        return OUTCOMES[outcome].among(tasks)

    def filter_range(self, tasks: QuerySet[Task], name: str, value: str) -> QuerySet[Task]:
        # With the state named and the time fixed, each half has an index.
        is_open = Q(finished_at=None) & ~Q(state=State.COMPLETED)
        return tasks.filter(is_open | Q(finished_at__gte=now() - RANGES[value].span))

    def counts_and_tasks(self) -> tuple[dict[str, int], QuerySet[Task]]:
        """Return the number for each state's tab, and the tasks that pass all the filters."""
        tasks = self._without_state()
        by_state = tasks.values_list("state").annotate(count=Count("*"))
        if "q" in self.active:
            # A search reads every task. If it finds few, the list need not read them all again.
            # The planner expects few in any case, and would sort them all to group them.
            with transaction.atomic(), query_planner.avoid("sort"):
                found = list(by_state.annotate(ids=FirstIds("pk")))
            counts = {state: count for state, count, _ in found}
            if sum(counts.values()) <= MAX_IDS_KEPT:
                tasks = self.queryset.filter(pk__in=[id for _, _, ids in found for id in ids])
        else:
            counts = dict(by_state)
        if state := self.active.get("state"):
            return counts, tasks.filter(state=state) if state in counts else tasks.none()
        return counts, tasks if counts else tasks.none()

    def _without_state(self) -> QuerySet[Task]:
        """Return the tasks under all filters but `state`."""
        tasks = self.queryset
        # A batch is one row. Its lines appear once the list is asked for something more particular.
        if self.active.keys() <= {"state", "workflow", "team"}:
            tasks = tasks.filter(line_number=None)
        for name, value in self.active.items():
            if name != "state":
                tasks = self.filters[name].filter(tasks, value)
        return tasks


class ApprovalFilter(StrictFilterSet):
    q = CharFilter(method="filter_words", max_length=MAX_SEARCH_CHARS)
    kind = ChoiceFilter(
        label=pgettext_lazy("filter", "Kind"),
        empty_label=gettext_lazy("Any kind"),
        choices=list(KIND_LABELS.items()),
    )
    team = CharFilter(lookup_expr="iexact")
    maker = CharFilter(method="filter_maker")
    overdue = BooleanFilter(method="filter_overdue", widget=forms.CheckboxInput)

    def filter_words(
        self, approvals: QuerySet[Approval], name: str, text: str
    ) -> QuerySet[Approval]:
        title = Subquery(Task.objects.filter(pk=OuterRef("task")).values("title"))
        approvals = approvals.alias(task_title=title)
        for word in text.split():
            has_word = Q(summary__english__icontains=word) | Q(tool__icontains=word)
            approvals = approvals.filter(has_word | Q(task_title__icontains=word))
        return approvals

    def filter_maker(
        self, approvals: QuerySet[Approval], name: str, username: str
    ) -> QuerySet[Approval]:
        user = User.objects.filter(username=User.normalize_username(username)).first()
        return approvals.filter(makers__contains=[user.pk]) if user else approvals.none()

    def filter_overdue(
        self, approvals: QuerySet[Approval], name: str, is_checked: bool
    ) -> QuerySet[Approval]:
        return approvals.filter(status=Status.PENDING, attend_at=None) if is_checked else approvals


def workflow_choices(caller: Caller, chosen: str) -> list[str]:
    """Return the workflows that a filter offers, with the one that is chosen among them."""
    teams, listed = caller.teams, caller.listed_teams
    names = {name for name in registry.workflows if teams.of_workflow(name) in listed}
    return sorted({*names, chosen} - {""})
