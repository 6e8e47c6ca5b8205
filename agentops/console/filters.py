"""The filters of the lists. They live in the URL, so a view can be shared."""

from typing import Any
from urllib.parse import urlencode

from django import forms
from django.core.exceptions import BadRequest
from django.db.models import Q
from django.http import QueryDict

from agentops.accounts.models import User
from agentops.console import ranges
from agentops.health.figures import OUTCOMES
from agentops.tasks.models import State, WaitingFor
from approvals.kinds import KINDS
from audit.now import Now
from audit.query import id_range


class Filters(forms.Form):
    def __init__(self, given: QueryDict) -> None:
        """Raises BadRequest."""
        super().__init__(given)
        for field in self.fields.values():
            field.required = False
        for name, errors in self.errors.items():
            raise BadRequest(f"{name}: {errors[0]}")
        self.given: dict[str, Any] = {name: v for name, v in self.cleaned_data.items() if v}

    @property
    def query(self) -> str:
        return f"?{urlencode(self.given)}" if self.given else ""

    def wanted(self) -> Q:
        """A field with a method `by_NAME` is filtered by that, and any other by its value."""
        each = (getattr(self, f"by_{name}", None) for name in self.given)
        pairs = zip(each, self.given.items(), strict=True)
        return Q(*(by(value) if by else Q(**{name: value}) for by, (name, value) in pairs))


def _choice(anything: str, choices: Any) -> forms.ChoiceField:
    return forms.ChoiceField(choices=[("", anything), *choices])


class Health(Filters):
    range = forms.ChoiceField(choices=ranges.CHOICES)
    workflow = forms.CharField()


class Tasks(Filters):
    id = forms.RegexField(
        r"^[0-9a-fA-F-]{4,36}$", strip=True, error_messages={"invalid": "Give an id, or its start."}
    )
    workflow = forms.CharField()
    conversation = forms.CharField(strip=False)
    parent = forms.UUIDField()
    state = _choice("Any state", State.choices)
    waiting_for = _choice(
        "Waiting or not", [(v, f"Waiting for {n.lower()}") for v, n in WaitingFor.choices]
    )
    outcome = _choice("Any outcome", [(name, label) for name, (label, _) in OUTCOMES.items()])
    range = _choice(
        "Any time", [(v, f"Open, or ended in the {n.lower()}") for v, n in ranges.CHOICES]
    )

    def by_id(self, start: str) -> Q:
        return Q(pk__range=id_range(start))

    def by_state(self, state: str) -> Q:
        # The tabs count every state under the other filters.
        return Q()

    def by_outcome(self, name: str) -> Q:
        return OUTCOMES[name][1]

    def by_range(self, name: str) -> Q:
        return Q(finished_at=None) | Q(finished_at__gte=Now() - ranges.RANGES[name].span)


class Requests(Filters):
    q = forms.CharField()
    kind = _choice("Any kind", [(name, name.capitalize()) for name in KINDS])
    maker = forms.CharField()
    overdue = forms.BooleanField()

    def by_q(self, text: str) -> Q:
        return Q(*(Q(summary__icontains=word) | Q(tool__icontains=word) for word in text.split()))

    def by_maker(self, name: str) -> Q:
        user = User.objects.filter(username=User.normalize_username(name)).first()
        return Q(makers__contains=[user.pk]) if user else Q(pk=None)

    def by_overdue(self, _: bool) -> Q:
        return Q(status="pending", attend_at=None)
