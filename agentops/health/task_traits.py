"""Sums up how a task went when it ends, for the health figures.

The sums are kept on the task, because its steps are pruned. A task that had no trouble costs no
query here.
"""

from datetime import datetime, timedelta
from itertools import pairwise
from uuid import UUID

from agentops.sdk.replies import FALLBACK_MODEL
from agentops.tasks.models import Attempt, State, Step, StepKind, Task, Trait, WaitingFor
from agentops.tasks.models.step import group_by_call
from approvals.kinds import RESCUE_KINDS
from approvals.models import Approval
from audit.actors import SYSTEM
from audit.models import Event

# The fields of a task that `summarize` sets.
FIELDS = ["traits", "recoveries", "recovery_time", "compensations", "failed_compensations"]
STOPPED_BY_PEOPLE = (WaitingFor.KILL_SWITCH, WaitingFor.PAUSE)


def add(task: Task, *traits: Trait) -> None:
    """Store traits that count while the task is still open. The task has to be locked."""
    task.traits = sorted({*task.traits, *traits})
    task.save(update_fields=["traits"])


def summarize(task: Task, steps: list[Step]) -> None:
    """Set the FIELDS of a task that has ended. The caller saves the task."""
    calls = group_by_call(steps)
    helped = _rescued_positions(task) if Trait.RESCUED in task.traits else set()
    # A fallback that waited for its own approval took a person's time too.
    helped |= {step.position for step in steps if step.approval_id and not step.begins_a_call}
    succeeded_unaided = [
        call
        for call in calls
        if call[-1].succeeded and helped.isdisjoint(step.position for step in call)
    ]
    recovery_times = [
        _recovery_time(call)
        for call in succeeded_unaided
        if any(step.faults and step.tries for step in call)
    ]
    task.recoveries, task.recovery_time = len(recovery_times), sum(recovery_times, timedelta())
    task.compensations = _count_compensations(calls)
    task.failed_compensations = task.compensations - _count_compensations(succeeded_unaided)
    applies = {
        Trait.DECLINED: task.state != State.COMPLETED and _was_declined(task, calls),
        Trait.RETRIED: any(step.tries > 1 and not step.undoes_id for step in steps),
        Trait.FELL_BACK: any(map(_is_fallback, steps)),
        Trait.RECOVERED: task.recoveries > 0,
        Trait.COMPENSATED: task.compensations > 0,
    }
    task.traits = sorted({*task.traits, *(trait for trait in applies if applies[trait])})


def _count_compensations(calls: list[list[Step]]) -> int:
    return sum(1 for call in calls if call[0].undoes_id)


def _rescued_positions(task: Task) -> set[int]:
    asked = Approval.objects.filter(task=task.pk, kind__in=RESCUE_KINDS)
    return {approval.step_subject.step for approval in asked.only("subject")}


def _was_declined(task: Task, calls: list[list[Step]]) -> bool:
    """Whether the call at which the task failed, or else its last call, was declined."""
    calls = [call for call in calls if not call[0].undoes_id]
    failed = [call for call in calls if call[0].position == task.failed_at]
    return any(call[-1].was_declined for call in failed or calls[-1:])


def _is_fallback(step: Step) -> bool:
    is_spare_model = step.asks_a_model and f".{FALLBACK_MODEL}" in step.tool
    return is_spare_model or step.kind in (StepKind.FALLBACK, StepKind.LAST_GOOD)


def _recovery_time(call: list[Step]) -> timedelta:
    """Return the time from the end of the first attempt that failed to the call's checkpoint.

    A halt or a pause is left out, because the task was not allowed to recover meanwhile.
    """
    first = Attempt.objects.filter(step__in=call).earliest("started_at")
    ended = Step.objects.values_list("finished_at", flat=True).get(pk=call[-1].pk)
    failed = first.started_at + (first.duration or timedelta())
    if ended is None:
        return timedelta()
    return max(ended - failed - _time_stopped(call[0].task_id, failed, ended), timedelta())


def _time_stopped(task_id: UUID, since: datetime, until: datetime) -> timedelta:
    """Return how long the task waited for the kill switch or for a resume between two moments."""
    events = Event.objects.filter(task=task_id, actor=SYSTEM.name, at__range=(since, until))
    waits = events.filter(action="task.waiting").values_list("pk", "body")
    stops = {pk for pk, body in waits if body["waiting_for"] in STOPPED_BY_PEOPLE}
    if not stops:
        return timedelta()
    # A wait lasts until the engine's next event about the task.
    moments = [*events.order_by("pk").values_list("pk", "at"), (0, until)]
    lengths = (end - start for (pk, start), (_, end) in pairwise(moments) if pk in stops)
    return sum(lengths, timedelta())
