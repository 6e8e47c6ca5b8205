"""Starts the approved lines of a batch, a few at a time, and notes how each has ended.

A line that ends starts the next. The clock does so too, for what no line's end brings about: an
undo window has passed, or a line has begun to wait for a person. Both depend only on the present
state, so no wake-up can be lost.
"""

from functools import partial
from uuid import UUID

from django.db import transaction
from django.db.models import Exists, OuterRef, Q, QuerySet

from agentops.engine import steps
from agentops.engine.batches import creation, events
from agentops.guards.policy import versions
from agentops.tasks import audit_events, endings, errors, jobs
from agentops.tasks.call_states import CallState
from agentops.tasks.job_conditions import Condition
from agentops.tasks.models import (
    NOT_STARTED,
    OPEN_LINES,
    Batch,
    ErrorKind,
    Line,
    LineStatus,
    Step,
    Task,
    WaitingFor,
    group_by_call,
    lock_task,
)
from agentops.tasks.queue import wake, wake_all
from agentops.tasks.submit import save_and_queue
from approvals.models import Status, Tranche
from audit.format.evidence import LINES_STARTED
from audit.now import Now

# A line that waits for one of these may do so for days, so it gives its place to the next.
WAITS_FOR_PEOPLE = [
    *(WaitingFor.APPROVAL, WaitingFor.OUTCOME, WaitingFor.PERSON),
    *(WaitingFor.PAUSE, WaitingFor.CODE),
]
STATUS_BY_ERROR: dict[str, LineStatus] = {
    ErrorKind.DENIED: LineStatus.DENIED,
    ErrorKind.EXPIRED: LineStatus.EXPIRED,
    ErrorKind.REJECTED: LineStatus.REJECTED,
    ErrorKind.SENT_BACK: LineStatus.REJECTED,
}
HAS_WORK = Condition(
    f"""EXISTS (
        SELECT FROM tasks_batch batch JOIN tasks_line line ON line.batch_id = batch.id
        WHERE batch.finished_at IS NULL AND line.status = '{LineStatus.APPROVED}'
    )"""
)


def start_due_lines() -> None:
    """Start the lines of every batch that has room for some."""
    approved = Line.objects.filter(batch=OuterRef("pk"), status=LineStatus.APPROVED)
    ready = Batch.objects.filter(Exists(approved), finished_at=None).values_list("pk", "task")
    jobs.handle_each({f"the batch {id}": partial(_start_lines_of, id, task) for id, task in ready})


def start_lines(batch: Batch) -> None:
    """Start as many approved lines as the batch has room for. Its task is locked."""
    parent = batch.task
    # A task that has just been resumed still waits for its pause, until it has been replayed.
    if parent.pause or parent.ending or parent.waiting_for in (WaitingFor.PAUSE, WaitingFor.CODE):
        return
    if batch.policy_version != versions.current().number:
        _wake_if_asleep(parent)
        return
    binding = Tranche.objects.filter(
        approval=batch.pk, status=Status.APPROVED, binding_at__lte=Now()
    )
    room = batch.at_once - _taking_a_place(batch).count()
    if room <= 0 or not (tranche_ids := list(binding.values_list("pk", flat=True))):
        return
    due = batch.lines.filter(status=LineStatus.APPROVED, tranche__in=tranche_ids)
    children = []
    for line in due.order_by("number")[:room]:
        if line.task_id:
            wake(lock_task(line.task_id))
        else:
            line.task = creation.task_for(batch, line)
            save_and_queue(line.task, parent=str(parent.pk), batch=str(batch.pk))
            children.append(str(line.task_id))
        line.status = LineStatus.RUNNING
        line.save(update_fields=["status", "task"])
    if children:
        # The parent's evidence finds its children by this event.
        events.record(batch, LINES_STARTED, {"children": children})


def stop_lines(batch: Batch, lines: QuerySet[Line], status: LineStatus, why: str) -> int:
    """Keep these open lines from being sent, and return how many they are.

    A line that has a task may have been sent already. It keeps running until that task has ended.
    """
    lines = lines.filter(status__in=OPEN_LINES, stopped_as="")
    task_ids = list(lines.exclude(task=None).values_list("task", flat=True))
    # The reason goes into the events of these tasks, which do not know each other's secrets.
    masked = audit_events.redacted(batch.task, {"error": why})["error"] if task_ids else ""
    for task_id in task_ids:
        # Masking makes plain text of a message, which could then not be translated.
        endings.stop_child(lock_task(task_id), why if masked == why else masked)
    with_task = Line.objects.filter(task__in=task_ids)
    with_task.update(status=LineStatus.RUNNING, stopped_as=status, error=why)
    return len(task_ids) + lines.filter(task=None).update(status=status, error=why)


def end_line(task: Task, task_steps: list[Step]) -> bool:
    """Store the outcome of a line whose task has ended, and start the next. Its parent is locked.

    Returns whether the parent has anything to do.
    """
    line = Line.objects.select_related("batch").get(task=task)
    batch = line.batch
    batch.task = lock_task(batch.task_id, is_brief=True)
    if line.status in NOT_STARTED:
        # Someone has cancelled its task, so the batch's request has other lines and totals now.
        review_again(batch)
    _set_outcome(line, task, task_steps)
    line.save(update_fields=["status", "error", "call_state"])
    start_lines(batch)
    return bool(batch.task.ending) or not batch.lines.filter(status__in=OPEN_LINES).exists()


def review_again(batch: Batch) -> None:
    """Have the batch's locked task put its lines into tranches again. None starts until then."""
    batch.policy_version = None
    batch.save(update_fields=["policy_version"])
    wake(batch.task)


def note_call_state(task_id: UUID, state: CallState) -> None:
    """If this task is a line's, note where its call has come to since, for the batch's totals."""
    Line.objects.filter(task=task_id).update(call_state=state)


@transaction.atomic
def _start_lines_of(batch_id: UUID, task_id: UUID) -> None:
    jobs.limit_lock_waits()
    task = lock_task(task_id, is_brief=True)
    start_lines(task.batches.get(pk=batch_id))


def _wake_if_asleep(parent: Task) -> None:
    if parent.waiting_for in (WaitingFor.APPROVAL, WaitingFor.CHILDREN):
        wake_all(WaitingFor(parent.waiting_for), among=[parent.pk])


def _taking_a_place(batch: Batch) -> QuerySet[Line]:
    is_moving = Q(task__lease_expires_at__isnull=False) | Q(task__wake_at__lte=Now())
    running = batch.lines.filter(status=LineStatus.RUNNING)
    return running.filter(is_moving | ~Q(task__waiting_for__in=WAITS_FOR_PEOPLE))


def _set_outcome(line: Line, task: Task, task_steps: list[Step]) -> None:
    call, *undoings = group_by_call(task_steps) or [[]]
    is_undone = any(each[-1].succeeded for each in undoings)
    if call and call[-1].succeeded and not is_undone:
        line.status, line.error = LineStatus.SUCCEEDED, call[-1].error
        line.call_state = CallState.NOT_REPEATED if call[-1].is_repeat else line.call_state
    elif call and call[-1].error_kind not in ("", ErrorKind.STOPPED):
        line.status = STATUS_BY_ERROR.get(call[-1].error_kind, LineStatus.FAILED)
        line.error = errors.text_of(steps.error_for_workflow(call))
    elif task.ends_as_cancelled:
        line.status, line.error = line.stopped_as or LineStatus.DROPPED, task.error
    else:
        line.status, line.error = LineStatus.FAILED, task.error
