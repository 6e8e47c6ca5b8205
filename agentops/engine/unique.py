"""`@tool(unique=...)`: one effect for each business object, across all tasks.

1. Before its first attempt, a call reserves its object, such as an invoice, with its arguments.
2. A later call with the same arguments waits for the first, and then gets its result.
3. A later call with other arguments gets a reservation of its own, and goes to a reviewer.
4. So does any call of another team, which learns nothing else of the first call.
5. A call that fails or is undone gives its reservation up.
"""

from collections import defaultdict
from datetime import timedelta
from typing import Any
from uuid import UUID

from django.db.models import Exists, F, OuterRef, Q, QuerySet

from agentops.db import advisory_locks
from agentops.engine import steps
from agentops.engine.execution import Execution, park
from agentops.guards.call_facts import CallFacts
from agentops.sdk.tools import Tool
from agentops.sdk.values import Json, digest
from agentops.sdk.values.tags import untagged
from agentops.tasks import choosers
from agentops.tasks.models import Batch, Repeat, Reservation, Step, StepKind, Task, WaitingFor
from agentops.tasks.wording import StepNote, WaitingNote, Withdrawal
from approvals import requests
from approvals.reasons import Reason
from audit.now import now
from audit.text import folded
from audit.visibility import Visibility

# A repeat looks again after a quarter of the time that it has waited, within these bounds.
MIN_WAIT, MAX_WAIT = timedelta(seconds=0.25), timedelta(seconds=15)
MAX_OTHERS_SHOWN = 5


def reserve(
    execution: Execution, tool: Tool[..., Any], input: dict[str, Json], call_steps: list[Step]
) -> dict[str, str]:
    """Reserve the call's object, and return any reasons for review, by their grounds.

    If the same call has been made before, the call's last step gets that result instead.
    """
    key = _key_of(tool, input)
    step, own = call_steps[-1], {"task": execution.task, "position": call_steps[0].position}
    with execution.lock_or_requeue() as task:
        # A row lock would not keep out a reservation of the same object with other arguments.
        advisory_locks.acquire("unique", key)
        if step.pk is None:
            steps.save(step)
        for_object = Reservation.objects.filter(key=key).select_for_update(of=["self"])
        arguments = _digests_of(task, input)
        same_call = for_object.filter(arguments__in=arguments).order_by("pk")
        reservation = same_call.first() or Reservation.objects.create(
            key=key, arguments=arguments[0], summary=step.summary, **own
        )
        if (reservation.task_id, reservation.position) != (task.pk, call_steps[0].position):
            _take_result_of(reservation, task, step)
            return {}
        tried = Step.objects.filter(
            task=OuterRef("task"), position__gte=OuterRef("position"), tries__gt=0
        )
        # A later call counts once it has overtaken this one.
        is_ahead = Q(pk__lt=reservation.pk) | Q(is_done=True) | Q(Exists(tried))
        others = for_object.filter(is_ahead).exclude(**own)
        if not task.line_number:
            return _reasons_about(others, task, tool)
        in_its_batch = Q(task__parent=task.parent_id, task__spawned_at=task.spawned_at)
        reasons = _reasons_about(others.exclude(in_its_batch), task, tool)
        return reasons | (_in_batch(tool) if others.filter(in_its_batch).exists() else {})


def lines_in_conflict(tool: Tool[..., Any], batch: Batch) -> set[int]:
    """Return the numbers of the lines whose object another line has too, with other arguments."""
    by_object = defaultdict(list)
    for number, args in batch.lines.values_list("number", "args") if tool.unique else ():
        by_object[_key_of(tool, args)].append((number, digest(args)))
    in_conflict = (same for same in by_object.values() if len({each for _, each in same}) > 1)
    return {number for same in in_conflict for number, _ in same}


def reasons_for_line(batch: Batch, facts: CallFacts, is_in_conflict: bool) -> dict[str, str]:
    """Return the reasons that `reserve` would give for a line, without reserving anything."""
    tool, input = facts.tool, facts.step.input
    if not tool.unique:
        return {}
    others = Reservation.objects.filter(key=_key_of(tool, input))
    others = others.exclude(arguments__in=_digests_of(facts.task, input))
    # Its own batch's lines may have started, if it is judged again under a new policy.
    others = others.exclude(task__parent=batch.task_id, task__spawned_at=batch.position)
    return _reasons_about(others, facts.task, tool) | (_in_batch(tool) if is_in_conflict else {})


def _in_batch(tool: Tool[..., Any]) -> dict[str, str]:
    return {"unique in its batch": Reason.SAME_OBJECT_IN_BATCH(argument=tool.unique)}


def _reasons_about(
    others: QuerySet[Reservation], task: Task, tool: Tool[..., Any]
) -> dict[str, str]:
    return {
        f"unique {other.pk}": Reason.SAME_OBJECT(
            task=str(other.task_id)[:8], argument=tool.unique, summary=other.summary
        )
        if other.team in Visibility.of(task.team)
        else Reason.SAME_OBJECT_ELSEWHERE(argument=tool.unique)
        for other in others.annotate(team=F("task__team")).order_by("pk")[:MAX_OTHERS_SHOWN]
    }


def _key_of(tool: Tool[..., Any], input: dict[str, Json]) -> str:
    # "inv-7 " is taken for "INV-7", and as its arguments differ, a person sees it.
    return digest([tool.name, folded(str(untagged(input).get(tool.unique))).strip()])


def _digests_of(task: Task, input: dict[str, Json]) -> list[str]:
    """Return the digests under which the same call may be reserved, with the task's own first."""
    # The same call by a task of no team counts too, since everyone may see its result.
    return [digest([task.team, input]), digest(input)] if task.team else [digest(input)]


def _take_result_of(first: Reservation, task: Task, step: Step) -> None:
    """Finish the step with the result of the first such call, or park until that has one."""
    first_task = str(first.task_id)[:8]
    if not first.is_done:
        moment = now()
        waited = moment - Step.objects.values_list("created_at", flat=True).get(pk=step.pk)
        until = moment + min(max(waited / 4, MIN_WAIT), MAX_WAIT)
        park(task, WaitingFor.TIMER, WaitingNote.SAME_CALL_UNDER_WAY(task=first_task), until=until)
    first.repeats.create(task=task, position=step.position)
    # A person may have supplied the result that this call is about to get.
    choosers.add(task, Task.objects.values_list("choosers", flat=True).get(pk=first.task_id))
    step.tool = first.tool
    if step.approval_id:
        requests.withdraw(step.approval_id, Withdrawal.MADE_BY_OTHER_TASK(task=first_task))
    step.is_repeat, step.note = True, StepNote.NOT_MADE_AGAIN(task=first_task)
    steps.succeed(task, step, first.output, error=first.error, repeats=str(first.task_id))


def finish(call_steps: list[Step]) -> None:
    """Give the reservations of a finished call its result, or release them if it failed."""
    last = call_steps[-1]
    if last.succeeded and not last.is_repeat:
        under_way = _reservations_of(call_steps[0]).filter(is_done=False)
        under_way.update(is_done=True, tool=last.tool, output=last.output, error=last.error)
    else:
        release(call_steps)


def release(call_steps: list[Step]) -> None:
    """Give up the reservations of a call that has not had its effect."""
    _reservations_of(call_steps[0]).filter(is_done=False).delete()


def drop_repeats(tasks: list[Task]) -> None:
    """Note that these tasks, which are being rolled back, no longer rely on others' effects."""
    for task in tasks:
        task.repeats.filter(position__gte=task.committed_at).delete()


def start_undoing(effect: Step) -> UUID | None:
    """Make later calls wait for the effect's undoing.

    If another task has been given the effect's result, it has to stay, and that task is returned.
    """
    reservations = list(_reservations_of(effect).select_for_update())
    repeats = Repeat.objects.filter(reservation__in=reservations)
    other_task = repeats.values_list("task", flat=True).first()
    if other_task is None:
        _reservations_of(effect).update(is_done=False)
    return other_task


def finish_undoing(effect: Step, is_undone: bool) -> None:
    """Free the object if its effect has been undone, and otherwise let the result stand again."""
    if is_undone:
        _reservations_of(effect).delete()
    else:
        _reservations_of(effect).update(is_done=True)


def _reservations_of(step: Step) -> QuerySet[Reservation]:
    """Return the reservations of the call that this step belongs to."""
    begun = Step.objects.filter(task=step.task_id, kind=StepKind.TOOL)
    first = begun.filter(position__lte=step.position).order_by("-position").values("position")[:1]
    return Reservation.objects.filter(task=step.task_id, position=first)
