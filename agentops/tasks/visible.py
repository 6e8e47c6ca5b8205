"""Staff read everyone's work; an agent reads its own."""

from django.db.models import QuerySet

from agentops.accounts.callers import Caller, Permission
from agentops.tasks.models import Task
from approvals.models import Approval


def tasks(caller: Caller) -> QuerySet[Task]:
    everything = Task.objects.select_related("submitted_by", "on_behalf_of")
    if caller.may(Permission.READ_ALL):
        return everything
    return everything.filter(submitted_by=caller.user)


def approvals(caller: Caller) -> QuerySet[Approval]:
    everything = Approval.objects.prefetch_related("decisions__checker")
    if caller.may(Permission.READ_ALL):
        return everything
    return everything.filter(task__in=tasks(caller).values("pk"))
