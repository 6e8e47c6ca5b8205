"""A request for a change lapses once the thing that it would change has moved on."""

from django.db.models import QuerySet

from approvals import requests
from approvals.models import Approval, Status

# What such a request has in place of a tool.
POLICY = "policy"
RELEASE = "kill_switch"


def pending(what: str) -> QuerySet[Approval]:
    return Approval.objects.filter(kind="change", tool=what, status=Status.PENDING)


def lapse(what: str, why: str) -> None:
    for approval in pending(what):
        requests.withdraw(approval.pk, why)
