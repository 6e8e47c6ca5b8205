"""Queries that several packages share: what a caller may see, and which attempts are running."""

from uuid import UUID

from django.core.exceptions import ValidationError
from django.db.models import F, Q, QuerySet
from django.utils.translation import gettext

from agentops.accounts.callers import Caller, Permission
from agentops.exceptions import NotFound
from agentops.sdk import registry
from agentops.sdk.errors import suggest
from agentops.sdk.workflows import Workflow
from agentops.tasks import heartbeats
from agentops.tasks.models import Attempt, Batch, Outcome, Task
from approvals import deadline_clock
from approvals.checkers import not_for_others
from approvals.kinds import Kind
from approvals.models import Approval
from audit.visibility import ALL_TEAMS, Visibility


def visible_tasks(caller: Caller) -> QuerySet[Task]:
    """Return the tasks that the caller may see. Staff see their teams', and an agent its own."""
    everything = Task.objects.filter(caller.visible_teams.condition())
    everything = everything.select_related("submitted_by", "on_behalf_of")
    if caller.may(Permission.READ_ALL):
        return everything
    # A dry run has the submitter of its original, for the policy, but is an operator's.
    own = everything.filter(submitted_by=caller.user, dry_run_of=None)
    # With no user, the filter would match the tasks that the server started.
    return own if caller.user else everything.none()


def visible_approvals(caller: Caller) -> QuerySet[Approval]:
    """Return the approvals that the caller may see.

    Each is annotated with `due_at`, which is its deadline in real time.
    """
    everything = Approval.objects.filter(caller.visible_teams.condition())
    everything = everything.prefetch_related("decisions__checker")
    everything = everything.annotate(due_at=F("deadline") + deadline_clock.time_stopped())
    if caller.may(Permission.READ_ALL):
        return everything
    return everything.filter(task__in=visible_tasks(caller).values("pk"))


def visible_batch(caller: Caller, id: UUID) -> Batch:
    """Return the batch whose request has this id. Raises NotFound unless the caller may see it."""
    if not visible_approvals(caller).filter(pk=id, kind=Kind.BATCH).exists():
        raise NotFound(gettext("There is no such batch."))
    return Batch.objects.get(pk=id)


def listed_tasks(caller: Caller) -> QuerySet[Task]:
    """Return the visible tasks, without those that the console's team switcher leaves out."""
    return visible_tasks(caller).filter(_chosen_team(caller))


def listed_approvals(caller: Caller) -> QuerySet[Approval]:
    """Return the visible approvals, without those that the team switcher leaves out.

    Another person's own questions are left out too. They are reached from their tasks.
    """
    is_theirs = not_for_others(caller.user.pk if caller.user else None)
    return visible_approvals(caller).filter(_chosen_team(caller), is_theirs)


def visible_workflows(caller: Caller, teams: Visibility) -> dict[str, Workflow]:
    """Return the apps' workflows that belong to one of these teams or to none, by name."""
    owner = caller.teams.of_workflow
    return {
        name: each for name, each in registry.declared_workflows().items() if owner(name) in teams
    }


def require_known_workflow(caller: Caller, name: str) -> None:
    """Raise ValidationError unless the caller can see a workflow of this name, or a task of it."""
    declared = visible_workflows(caller, caller.visible_teams)
    if name not in declared and not visible_tasks(caller).filter(workflow=name).exists():
        raise ValidationError(f"There is no workflow {name[:100]!r}. {suggest(name, declared)}")


def _chosen_team(caller: Caller) -> Q:
    if caller.listed_teams == caller.visible_teams:
        return Q()
    # A change of the policy concerns the chosen team too.
    return caller.listed_teams.condition() | Q(team=ALL_TEAMS)


def abandoned_but_running() -> QuerySet[Attempt]:
    """Return the attempts of effects that were given up, but still run in a live worker."""
    unanswered = Attempt.objects.filter(abandoned=True, late_outcome="", outcome=Outcome.IN_DOUBT)
    return unanswered.filter(worker__in=heartbeats.live_processes().values("name"))


def attempts_in_flight(teams: Visibility) -> list[Attempt]:
    """Return these teams' attempts whose tool may be running now, with the oldest first."""
    running = Attempt.objects.filter(outcome=Outcome.RUNNING)
    ids = [
        *running.values_list("pk", flat=True),
        *abandoned_but_running().values_list("pk", flat=True),
    ]
    attempts = Attempt.objects.filter(teams.condition(), pk__in=ids)
    attempts = attempts.select_related("step")
    return list(attempts.defer("step__input", "step__output").order_by("started_at"))
