"""Sums up how a final task went, for the health figures. An untroubled one costs no query."""

from datetime import timedelta

from agentops.sdk.replies import FALLBACK_MODEL
from agentops.tasks.models import Attempt, State, Step, StepKind, Task, Trait
from agentops.tasks.models.step import group_by_call
from approvals.models import Approval

FIELDS = ["traits", "recoveries", "recovery_time", "compensations", "failed_compensations"]
RESCUE_KINDS = ["outcome", "escalation"]


def add(task: Task, *traits: Trait) -> None:
    """For what counts while a locked task is still open."""
    task.traits = sorted({*task.traits, *traits})
    task.save(update_fields=["traits"])


def summarize(task: Task, steps: list[Step]) -> None:
    """The caller saves the task."""
    made = group_by_call(steps)
    rescued = _rescued(task) if Trait.RESCUED in task.traits else set()
    # A fallback that waited for its own approval took a person's time too.
    helped = rescued | {
        step.position for step in steps if step.approval_id and not step.begins_a_call
    }
    alone = [
        call for call in made if call[-1].succeeded and helped.isdisjoint(s.position for s in call)
    ]
    times = [_recovery_time(call) for call in alone if any(s.faults and s.tries for s in call)]
    task.recoveries, task.recovery_time = len(times), sum(times, timedelta())
    task.compensations = sum(bool(call[0].undoes_id) for call in made)
    task.failed_compensations = task.compensations - sum(bool(call[0].undoes_id) for call in alone)
    has = {
        Trait.DECLINED: task.state != State.COMPLETED and _was_declined(task, made),
        Trait.RETRIED: any(step.tries > 1 and not step.undoes_id for step in steps),
        Trait.FELL_BACK: any(map(_stands_in, steps)),
        Trait.RECOVERED: times,
        Trait.COMPENSATED: task.compensations,
    }
    task.traits = sorted({*task.traits, *(trait for trait, holds in has.items() if holds)})


def _rescued(task: Task) -> set[int]:
    asked = Approval.objects.filter(task=task.pk, kind__in=RESCUE_KINDS)
    return {approval.step_subject.step for approval in asked.only("subject")}


def _was_declined(task: Task, made: list[list[Step]]) -> bool:
    made = [call for call in made if not call[0].undoes_id]
    named = [call for call in made if call[0].position == task.failed_at]
    return any(call[-1].was_declined for call in named or made[-1:])


def _stands_in(step: Step) -> bool:
    is_spare_model = step.asks_a_model and f".{FALLBACK_MODEL}" in step.tool
    return is_spare_model or step.kind in (StepKind.FALLBACK, StepKind.LAST_GOOD)


def _recovery_time(call: list[Step]) -> timedelta:
    """From the end of the first attempt that failed to the call's checkpoint."""
    first = Attempt.objects.filter(step__in=call).earliest("started_at")
    ended = Step.objects.values_list("finished_at", flat=True).get(pk=call[-1].pk)
    failed = first.started_at + (first.duration or timedelta())
    return max(ended - failed, timedelta()) if ended else timedelta()
