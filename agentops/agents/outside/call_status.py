"""How an outside call stands, in the few words that its agent needs."""

from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from uuid import UUID

from django.conf import settings
from django.urls import reverse

from agentops.accounts.callers import Caller
from agentops.engine import approvals, outside_calls
from agentops.exceptions import NotFound
from agentops.sdk.values import Json
from agentops.tasks import selectors
from agentops.tasks.models import ErrorKind, State, Step, StepStatus, Task, WaitingFor
from agentops.tasks.queue import wake_all


class Status(StrEnum):
    QUEUED = "queued"
    PENDING = "pending"
    HELD = "held"
    READY = "ready"
    RUNNING = "running"
    UNKNOWN = "unknown"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    REJECTED = "rejected"
    SENT_BACK = "sent_back"
    DENIED = "denied"
    EXPIRED = "expired"
    CANCELLED = "cancelled"


OPEN_STATUSES = {
    Status.QUEUED,
    Status.PENDING,
    Status.HELD,
    Status.READY,
    Status.RUNNING,
    Status.UNKNOWN,
}
REFUSALS: dict[str, Status] = {
    ErrorKind.REJECTED: Status.REJECTED,
    ErrorKind.SENT_BACK: Status.SENT_BACK,
    ErrorKind.DENIED: Status.DENIED,
    ErrorKind.LOOP_DETECTED: Status.DENIED,
    ErrorKind.EXPIRED: Status.EXPIRED,
}
WAITS = {
    "": Status.QUEUED,
    WaitingFor.APPROVAL: Status.PENDING,
    WaitingFor.TIMER: Status.QUEUED,
    WaitingFor.EVENT: Status.QUEUED,
}
HELD_BY = {
    WaitingFor.KILL_SWITCH: "The kill switch is tripped.",
    WaitingFor.BREAKER: "A breaker is open.",
    WaitingFor.LIMIT: "A limit is used up.",
}


@dataclass(frozen=True)
class OutsideCall:
    task: Task
    # Its latest. There is none before a worker has looked, nor once it is pruned.
    step: Step | None
    # What has come in its way since it was offered. No worker has seen that yet.
    held_by: WaitingFor | None = None

    @cached_property
    def status(self) -> Status:
        task, step = self.task, self.step
        if step and step.status in (StepStatus.RUNNING, StepStatus.UNKNOWN):
            return Status(step.status)
        if task.state == State.COMPLETED or self._has_happened:
            return Status.SUCCEEDED
        if task.ending:
            # An attempt in doubt has yet to be settled, and an effect to be undone.
            if step and (step.in_doubt or step.succeeded) and not task.is_final:
                return Status.QUEUED
            kind = step.error_kind if step else ""
            return Status.CANCELLED if task.is_cancelled else REFUSALS.get(kind, Status.FAILED)
        if outside_calls.is_offered(task):
            return Status.HELD if self.held_by else Status.READY
        # In its undo window.
        if task.waiting_for == WaitingFor.TIMER and step and step.approval_id and not step.tries:
            return Status.PENDING
        return WAITS.get(task.waiting_for, Status.HELD)

    @property
    def detail(self) -> str:
        task, step = self.task, self.step
        if self.status == Status.UNKNOWN and step:
            return f"It may have happened, and an operator will say whether it did. {step.error}"
        if step and step.in_doubt and self.status in (Status.QUEUED, Status.READY):
            return f"It may have happened, and is safe to make again under its key. {step.error}"
        if self.status == Status.RUNNING:
            return ""
        if self.status == Status.PENDING:
            return f"It waits for approval: {task.waiting_note}"
        if task.waiting_for == WaitingFor.KILL_SWITCH and not task.ending:
            return HELD_BY[WaitingFor.KILL_SWITCH]
        if self.held_by:
            return task.pause or HELD_BY[self.held_by]
        if self.status == Status.SUCCEEDED:
            return (step.error or step.note) if step else ""
        return task.error or task.waiting_note

    @property
    def args(self) -> Json:
        return self.step.input if self.step else self.task.input["args"]

    @property
    def is_edited(self) -> bool:
        return bool(self.step and self.step.edits)

    @property
    def comments(self) -> list[str]:
        return (
            approvals.reviewer_comments([self.step]) if self.step and self.step.approval_id else []
        )

    @property
    def result(self) -> Json:
        return self.step.output if self.step and self._has_happened else self.task.result

    @property
    def url(self) -> str:
        """Where a person goes next."""
        asked = self.step and self.status in (Status.PENDING, Status.UNKNOWN)
        if self.step and asked and self.step.approval_id:
            return settings.AGENTOPS_URL + reverse("approval", args=[self.step.approval_id])
        return settings.AGENTOPS_URL + reverse("task", args=[self.task.pk])

    @property
    def _has_happened(self) -> bool:
        if self.step is None or not self.step.succeeded or self.step.undoes_id:
            return False
        return self.task.is_final or not self.task.undoes


def find_call(caller: Caller, id: UUID) -> OutsideCall:
    calls = selectors.visible_tasks(caller).select_related(None).exclude(tool="")
    if (task := calls.filter(pk=id).first()) is None:
        raise NotFound("There is no such call.")
    found = OutsideCall(task, step := task.steps.order_by("position").last())
    if step is None or found.status != Status.READY:
        return found
    if task.pause:
        return OutsideCall(task, step, WaitingFor.PAUSE)
    if held_by := outside_calls.why_held(task, step):
        # A worker then parks it behind that, so it cannot expire and is offered again afterwards.
        wake_all(WaitingFor.EVENT, among=[task.pk])
    return OutsideCall(task, step, held_by)
