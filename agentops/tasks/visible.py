"""Staff read everyone's work; an agent reads its own."""

from django.db.models import F, QuerySet

from agentops.accounts.callers import Caller, Permission
from agentops.tasks.models import Task
from approvals import deadlines
from approvals.models import Approval


def tasks(caller: Caller) -> QuerySet[Task]:
    everything = Task.objects.select_related("submitted_by", "on_behalf_of")
    if caller.may(Permission.READ_ALL):
        return everything
    # With no user, the filter would match the tasks that the server started.
    return everything.filter(submitted_by=caller.user) if caller.user else everything.none()


def approvals(caller: Caller) -> QuerySet[Approval]:
    """Each has `due_at`: its deadline in real time."""
    everything = Approval.objects.prefetch_related("decisions__checker")
    everything = everything.annotate(due_at=F("deadline") + deadlines.lag())
    if caller.may(Permission.READ_ALL):
        return everything
    return everything.filter(task__in=tasks(caller).values("pk"))
