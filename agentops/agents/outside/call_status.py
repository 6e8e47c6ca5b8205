"""Turns the task and step of an outside agent's call into the status that it is given."""

from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from uuid import UUID

from agentops.accounts.callers import Caller
from agentops.engine import approvals, outside_calls
from agentops.exceptions import NotFound
from agentops.guards.policy import versions
from agentops.page_urls import page_url
from agentops.sdk.values import Json
from agentops.tasks import selectors
from agentops.tasks.models import ErrorKind, State, Step, StepStatus, Task, WaitingFor
from agentops.tasks.queue import wake_all


class Status(StrEnum):
    """Where a call is, in the words of the API. docs/building/outside-agents.md explains each."""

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


# The call is not over.
OPEN_STATUSES = {
    Status.QUEUED,
    Status.PENDING,
    Status.HELD,
    Status.READY,
    Status.RUNNING,
    Status.UNKNOWN,
}
# It has an entry for each kind in BLOCKING_ERRORS.
STATUS_OF_BLOCKED_CALL: dict[str, Status] = {
    ErrorKind.REJECTED: Status.REJECTED,
    ErrorKind.SENT_BACK: Status.SENT_BACK,
    ErrorKind.DENIED: Status.DENIED,
    ErrorKind.LOOP_DETECTED: Status.DENIED,
    ErrorKind.EXPIRED: Status.EXPIRED,
}
# A task that waits for anything else is held. The empty key is a task that waits for nothing.
STATUS_OF_WAITING_TASK = {
    "": Status.QUEUED,
    WaitingFor.APPROVAL: Status.PENDING,
    WaitingFor.TIMER: Status.QUEUED,
    WaitingFor.EVENT: Status.QUEUED,
    WaitingFor.HOST: Status.QUEUED,
}
HOLD_SENTENCES = {
    WaitingFor.KILL_SWITCH: "The kill switch is tripped.",
    WaitingFor.BREAKER: "A breaker is open.",
    WaitingFor.LIMIT: "A limit is used up.",
}


@dataclass(frozen=True)
class OutsideCall:
    """One call of an outside agent, as the agent sees it."""

    task: Task
    # The task's latest step. There is none before its first execution, nor once it is pruned.
    step: Step | None
    # What has come in the way since the go-ahead was offered. The task's row does not show it yet.
    held_by: WaitingFor | None = None

    @cached_property
    def status(self) -> Status:
        task, step = self.task, self.step
        if step and step.status in (StepStatus.RUNNING, StepStatus.UNKNOWN):
            return Status(step.status)
        if task.state == State.COMPLETED or self._has_happened:
            return Status.SUCCEEDED
        if task.ending:
            return self._status_of_ending_task()
        if outside_calls.is_offered(task):
            return Status.HELD if self.held_by else Status.READY
        # An approved call that waits for a timer before its first attempt can still be recalled.
        if task.waiting_for == WaitingFor.TIMER and step and step.approval_id and not step.tries:
            return Status.PENDING
        return STATUS_OF_WAITING_TASK.get(task.waiting_for, Status.HELD)

    @property
    def detail(self) -> str:
        """A sentence that explains the status. It may be empty."""
        task, step = self.task, self.step
        if self.status == Status.UNKNOWN and step and self._is_left_unknown:
            return f"It may have happened, and nobody is asked whether it did. {step.error}"
        if self.status == Status.UNKNOWN and step:
            return f"It may have happened, and an operator will say whether it did. {step.error}"
        if step and step.in_doubt and self.status in (Status.QUEUED, Status.READY):
            return f"It may have happened, and is safe to make again under its key. {step.error}"
        if self.status == Status.RUNNING:
            return ""
        if self.status == Status.PENDING:
            return f"It waits for approval: {task.waiting_note}"
        if task.waiting_for == WaitingFor.KILL_SWITCH and not task.ending:
            return HOLD_SENTENCES[WaitingFor.KILL_SWITCH]
        if self.held_by:
            return task.pause or HOLD_SENTENCES[self.held_by]
        if self.status == Status.SUCCEEDED:
            return (step.error or step.note) if step else ""
        return task.error or task.waiting_note

    @property
    def args(self) -> Json:
        """The arguments to call the tool with, which a reviewer may have edited."""
        return self.step.input if self.step else self.task.input["args"]

    @property
    def is_edited(self) -> bool:
        return bool(self.step and self.step.edits)

    @property
    def comments(self) -> list[str]:
        """What its reviewers wrote."""
        return approvals.reviewer_comments([self.step]) if self.step else []

    @property
    def result(self) -> Json:
        return self.step.output if self.step and self._has_happened else self.task.result

    @property
    def url(self) -> str:
        """The page of the approval that the call waits for, or else that of its task."""
        waits_for_person = self.status in (Status.PENDING, Status.UNKNOWN)
        if waits_for_person and self.step and self.step.approval_id:
            return page_url("approval", self.step.approval_id)
        return page_url("task", self.task.pk)

    def _status_of_ending_task(self) -> Status:
        task, step = self.task, self.step
        # A worker has yet to find out whether the call happened, or to undo it.
        if step and (step.in_doubt or step.succeeded) and not task.is_final:
            return Status.QUEUED
        if task.ends_as_cancelled:
            return Status.CANCELLED
        if step and step.was_blocked:
            return STATUS_OF_BLOCKED_CALL[step.error_kind]
        return Status.FAILED

    @property
    def _is_left_unknown(self) -> bool:
        declaration = versions.current().policy.declaration_of(self.task.tool)
        return self.task.is_final or bool(declaration and declaration.coding_agent)

    @property
    def _has_happened(self) -> bool:
        """Whether the call has succeeded, and is not going to be undone."""
        if self.step is None or not self.step.succeeded or self.step.undoes_id:
            return False
        return self.task.is_final or not self.task.undoes


def find_call(caller: Caller, id: UUID) -> OutsideCall:
    """Return the call with this id, if the caller may see it. Raises NotFound.

    If the call was ready and a guard now holds it, this also wakes its task.
    """
    calls = selectors.visible_tasks(caller).select_related(None).exclude(tool="")
    if (task := calls.filter(pk=id).first()) is None:
        raise NotFound("There is no such call.")
    step = task.steps.order_by("position").last()
    call = OutsideCall(task, step)
    if step is None or call.status != Status.READY:
        return call
    if task.pause:
        return OutsideCall(task, step, WaitingFor.PAUSE)
    if held_by := outside_calls.why_held(task, step):
        # A worker then parks the task at that guard. So the go-ahead cannot expire in the
        # meantime, and is offered again afterwards.
        wake_all(WaitingFor.EVENT, among=[task.pk])
    return OutsideCall(task, step, held_by)
