"""`@tool(unique=)`: one effect for each business object, across all tasks."""

from datetime import timedelta
from typing import Any
from uuid import UUID

from django.db import connection
from django.db.models import Exists, OuterRef, Q, QuerySet

from agentops.engine import steps
from agentops.engine.parking import park
from agentops.engine.turn import Turn
from agentops.sdk.tags import untagged
from agentops.sdk.tools import Tool
from agentops.sdk.values import Json, digest
from agentops.tasks import choosers
from agentops.tasks.models import Claim, Repeat, Step, StepKind, Task, WaitingFor
from approvals import requests
from audit.now import now
from audit.text import folded

# A repeat looks again after a quarter of the time that it has waited, within these bounds.
SOONEST_LOOK, LATEST_LOOK = timedelta(seconds=0.25), timedelta(seconds=15)
MAX_OTHERS_SHOWN = 5


def claim(
    turn: Turn, tool: Tool[..., Any], input: dict[str, Json], call: list[Step]
) -> dict[str, str]:
    """Finishes the call's last step if it is a repeat. Otherwise returns reasons for review."""
    if tool.unique is None:
        return {}
    # "inv-7 " is taken for "INV-7", and as its arguments differ, a person sees it.
    key = digest([tool.name, folded(str(untagged(input).get(tool.unique))).strip()])
    step, own = call[-1], {"task": turn.task, "position": call[0].position}
    with turn.advancing() as task:
        _lock(key)
        if step.pk is None:
            steps.save(step)
        claims = Claim.objects.filter(key=key).select_for_update()
        held, _ = claims.get_or_create(
            key=key, arguments=digest(input), defaults=own | {"summary": step.summary}
        )
        if (held.task_id, held.position) != (task.pk, call[0].position):
            _repeat(task, step, held)
            return {}
        tried = Step.objects.filter(
            task=OuterRef("task"), position__gte=OuterRef("position"), tries__gt=0
        )
        # A later call counts once it has overtaken this one.
        ahead = Q(pk__lt=held.pk) | Q(is_done=True) | Q(Exists(tried))
        others = claims.filter(ahead).exclude(**own).order_by("pk")[:MAX_OTHERS_SHOWN]
        return {
            f"unique {other.pk}": f"Task {str(other.task_id)[:8]} has a call for the same "
            f"{tool.unique} with other arguments: {other.summary}"
            for other in others
        }


def give_up(call: list[Step]) -> None:
    _claims(call[0]).filter(is_done=False).delete()


def settle(call: list[Step]) -> None:
    """The call is over. Its claims take its result, or are given up."""
    last = call[-1]
    if last.succeeded and not last.is_repeat:
        under_way = _claims(call[0]).filter(is_done=False)
        under_way.update(is_done=True, tool=last.tool, output=last.output, error=last.error)
    else:
        give_up(call)


def let_go(tasks: list[Task]) -> None:
    """These tasks are being rolled back, so they count on no effect since their last commits."""
    for task in tasks:
        task.repeats.filter(position__gt=task.committed_at).delete()


def hold_for_undoing(effect: Step) -> UUID | None:
    """Returns a task that counts on the effect, if one does. It must then stay."""
    repeats = Repeat.objects.filter(claim__in=list(_claims(effect).select_for_update()))
    reliant = repeats.values_list("task", flat=True).first()
    if reliant is None:
        _claims(effect).update(is_done=False)
    return reliant


def settle_undoing(effect: Step, is_undone: bool) -> None:
    if is_undone:
        _claims(effect).delete()
    else:
        _claims(effect).update(is_done=True)


def _repeat(task: Task, step: Step, first: Claim) -> None:
    name = f"task {str(first.task_id)[:8]}"
    if not first.is_done:
        moment = now()
        waited = moment - Step.objects.values_list("created_at", flat=True).get(pk=step.pk)
        until = moment + min(max(waited / 4, SOONEST_LOOK), LATEST_LOOK)
        park(task, WaitingFor.TIMER, f"The same call is under way in {name}.", until=until)
        return
    first.repeats.create(task=task, position=step.position)
    # A person may have supplied the result that this call is about to get.
    choosers.add(task, Task.objects.values_list("choosers", flat=True).get(pk=first.task_id))
    step.tool = first.tool
    if step.approval_id:
        requests.withdraw(step.approval_id, f"The call has been made by {name}.")
    step.is_repeat, step.note = True, f"Not made again: this is the result from {name}."
    steps.succeed(task, step, first.output, error=first.error, repeats=str(first.task_id))


def _claims(step: Step) -> QuerySet[Claim]:
    """Those of the call that this step belongs to."""
    begun = Step.objects.filter(task=step.task_id, kind=StepKind.TOOL)
    first = begun.filter(position__lte=step.position).order_by("-position").values("position")[:1]
    return Claim.objects.filter(task=step.task_id, position=first)


def _lock(key: str) -> None:
    # A row lock would not keep out a claim on the same object with other arguments.
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_advisory_xact_lock(hashtext('unique'), hashtext(%s))", [key])
