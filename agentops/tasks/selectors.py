"""Queries that several packages share: what a caller may see, and which attempts are running."""

from django.db.models import F, QuerySet

from agentops.accounts.callers import Caller, Permission
from agentops.tasks import heartbeats
from agentops.tasks.models import Attempt, Outcome, Task
from approvals import deadline_clock
from approvals.models import Approval


def visible_tasks(caller: Caller) -> QuerySet[Task]:
    """Return the tasks that the caller may see. Staff see all, and an agent sees its own."""
    everything = Task.objects.select_related("submitted_by", "on_behalf_of")
    if caller.may(Permission.READ_ALL):
        return everything
    # With no user, the filter would match the tasks that the server started.
    return everything.filter(submitted_by=caller.user) if caller.user else everything.none()


def visible_approvals(caller: Caller) -> QuerySet[Approval]:
    """Return the approvals that the caller may see.

    Each is annotated with `due_at`, which is its deadline in real time.
    """
    everything = Approval.objects.prefetch_related("decisions__checker")
    everything = everything.annotate(due_at=F("deadline") + deadline_clock.time_stopped())
    if caller.may(Permission.READ_ALL):
        return everything
    return everything.filter(task__in=visible_tasks(caller).values("pk"))


def abandoned_but_running() -> QuerySet[Attempt]:
    """Return the attempts of effects that were given up, but still run in a live worker."""
    unanswered = Attempt.objects.filter(abandoned=True, late_outcome="", outcome=Outcome.IN_DOUBT)
    return unanswered.filter(worker__in=heartbeats.live_processes().values("name"))


def attempts_in_flight() -> list[Attempt]:
    """Return every attempt whose tool may be running now, with the oldest first."""
    running = Attempt.objects.filter(outcome=Outcome.RUNNING)
    ids = [
        *running.values_list("pk", flat=True),
        *abandoned_but_running().values_list("pk", flat=True),
    ]
    attempts = Attempt.objects.filter(pk__in=ids).select_related("step")
    return list(attempts.defer("step__input", "step__output").order_by("started_at"))
