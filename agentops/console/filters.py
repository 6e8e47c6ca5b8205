"""The filters of the task list and the inbox. They are in the URL, so a list can be shared."""

from typing import Any
from urllib.parse import urlencode

from django import forms
from django.db.models import Count, Q, QuerySet
from django.http import QueryDict
from django_filters import BooleanFilter, CharFilter, ChoiceFilter, Filter, FilterSet, UUIDFilter

from agentops.accounts.models import User
from agentops.console.forms import require_valid_query
from agentops.console.ranges import RANGE_CHOICES, RANGES
from agentops.health.figures import OUTCOMES
from agentops.tasks.models import State, Task, WaitingFor
from approvals.kinds import KINDS
from approvals.models import Approval, Status
from audit.now import Now
from audit.query import id_range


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


class TaskFilter(StrictFilterSet):
    id = RegexFilter(
        method="filter_id",
        regex=r"^[0-9a-fA-F-]{4,36}$",
        strip=True,
        error_messages={"invalid": "Give an id, or its start."},
    )
    workflow = CharFilter()
    conversation = CharFilter(strip=False)
    parent = UUIDFilter()
    state = ChoiceFilter(choices=State.choices)
    waiting_for = ChoiceFilter(
        label="Waiting for",
        empty_label="Waiting or not",
        choices=[(value, f"Waiting for {label.lower()}") for value, label in WaitingFor.choices],
    )
    outcome = ChoiceFilter(
        method="filter_outcome",
        label="Outcome",
        empty_label="Any outcome",
        choices=[(value, label) for value, (label, _) in OUTCOMES.items()],
    )
    range = ChoiceFilter(
        method="filter_range",
        label="Range",
        empty_label="Any time",
        choices=[
            (value, f"Open, or ended in the {label.lower()}") for value, label in RANGE_CHOICES
        ],
    )

    def filter_id(self, tasks: QuerySet[Task], name: str, prefix: str) -> QuerySet[Task]:
        return tasks.filter(pk__range=id_range(prefix))

    def filter_outcome(self, tasks: QuerySet[Task], name: str, outcome: str) -> QuerySet[Task]:
        _, condition = OUTCOMES[outcome]
        return tasks.filter(condition)

    def filter_range(self, tasks: QuerySet[Task], name: str, value: str) -> QuerySet[Task]:
        return tasks.filter(Q(finished_at=None) | Q(finished_at__gte=Now() - RANGES[value].span))

    def count_by_state(self) -> dict[str, int]:
        """Count the tasks of each state under the other filters, for the list's tabs."""
        other_filters = self.data.copy()
        other_filters.pop("state", None)
        tasks = TaskFilter(other_filters, self.queryset).qs
        return dict(tasks.values_list("state").annotate(Count("state")))


class ApprovalFilter(StrictFilterSet):
    q = CharFilter(method="filter_words")
    kind = ChoiceFilter(
        label="Kind", empty_label="Any kind", choices=[(kind, kind.capitalize()) for kind in KINDS]
    )
    maker = CharFilter(method="filter_maker")
    overdue = BooleanFilter(method="filter_overdue", widget=forms.CheckboxInput)

    def filter_words(
        self, approvals: QuerySet[Approval], name: str, text: str
    ) -> QuerySet[Approval]:
        for word in text.split():
            approvals = approvals.filter(Q(summary__icontains=word) | Q(tool__icontains=word))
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
