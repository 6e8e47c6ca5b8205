"""One run of a task under its lease, and the ways in which that run stops.

An execution stops in only one way: something raises `Unwind`. Every function that lets the lease
go is marked `NoReturn`, and raises it at once:

    with execution.lock_task() as task:
        steps.save(step)
        park(task, WaitingFor.TIMER, note)  # Commits the block, and raises Unwind.

The exception passes up through the workflow's own code to `worker.execute`, which catches it.
Only a long task's workflow may be spared that; see `kept_workflows`.
"""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta
from typing import Any, NoReturn

from django.db import DatabaseError, OperationalError, transaction
from psycopg.errors import IdleInTransactionSessionTimeout

from agentops.db.connections import connection_scope
from agentops.db.statements import Sent
from agentops.engine import deploys
from agentops.engine.claims_and_reports import ClaimRequest, ReportRequest
from agentops.health import task_traits
from agentops.sdk import registry
from agentops.sdk.context import active_task
from agentops.sdk.errors import describe_error
from agentops.sdk.tools import Tool
from agentops.sdk.workflows import DEFAULT_MAX_STEPS
from agentops.tasks import audit_events, endings, family
from agentops.tasks.errors import ErrorText
from agentops.tasks.models import Ending, State, Step, Task, Trait, WaitingFor, load_all_steps
from agentops.tasks.queue import mark_due
from agentops.tasks.wording import WaitingNote
from audit.messages import same_message
from audit.now import now

logger = logging.getLogger(__name__)

# A starting worker wakes these tasks at once; this covers a fleet that runs two versions.
RECHECK_CODE = timedelta(minutes=1)
# What is saved whenever a lease is let go.
RELEASED_FIELDS = [
    *("state", "waiting_for", "waiting_note"),
    *("lease_expires_at", "wake_at", "sent_at", "worked"),
]
STAMP_FIELDS = ["code_version", "code_loaded_at", "differs_at"]


class Unwind(BaseException):
    """The lease is gone, so this execution is over. A workflow's `except Exception` misses it."""


class Suspend(Unwind):
    """The task has only been let go to wait, and its next execution will make the same call."""


class Execution:
    """A task whose lease this process has just taken, with the steps that it has so far."""

    def __init__(
        self,
        task: Task,
        time_slice: float,
        is_stopping: Callable[[], bool],
        kept_steps: list[Step] | None = None,
    ) -> None:
        """`kept_steps` are the task's steps, if it goes on with a kept workflow."""
        # As it was when the lease was taken. `lock_task` gives the row as it is now.
        self.task = task
        self.workflow = registry.workflows.get(task.workflow)
        self.is_resumed = kept_steps is not None
        if kept_steps is None:
            is_new = task.fence == 1 and not task.copied_from_id
            self.steps = [] if is_new else load_all_steps(task)
            audit_events.collect_secrets(task, self.steps)
        else:
            self.steps = kept_steps
        audit_events.secrets_of_tools(task)
        # The last step's checkpoint, while nobody has waited for the database to store it.
        self.unconfirmed_checkpoint: Sent | None = None
        self._confirm: Callable[[], bool] | None = None
        self._is_checkpoint_lost = False
        self._confirming = threading.Lock()
        # Set when the workflow's thread has nothing more to do for this execution.
        self.is_done = threading.Event()
        # True once Unwind has left the engine, even if the workflow has swallowed it.
        self.is_over = False
        # True while the current call is part of writing a plan.
        self.is_planning = False
        # Set if an outside agent's request runs this execution, and not a worker.
        self.request: ClaimRequest | ReportRequest | None = None
        self._started_at = time.monotonic()
        self._time_slice, self._is_stopping = time_slice, is_stopping
        self._slice_ends_at: float | None = None

    def elapsed(self) -> timedelta:
        """Return the time since the lease was taken."""
        return timedelta(seconds=time.monotonic() - self._started_at)

    def place(self) -> tuple[str, int]:
        """Return the task's id and its number of steps, which is what `active_task` gives."""
        return str(self.task.pk), len(self.steps)

    def confirm_later(self, checkpoint: Sent, confirm: Callable[[], bool]) -> None:
        """Let the workflow go on. `confirm` waits, and returns False if the lease was lost."""
        with self._confirming:
            self.unconfirmed_checkpoint, self._confirm = checkpoint, confirm

    def confirm_checkpoint(self) -> None:
        """Wait until the last step's checkpoint is stored. Raises Unwind if it never will be.

        Whatever writes for the task calls this first, so nothing is built on a result that is not
        stored. Only the workflow's own code, which has no effects, gets the result earlier.
        """
        # The thread that watches the workflow calls this too.
        with self._confirming:
            if self._confirm and not self._is_checkpoint_lost:
                # It stays True if `_confirm` raises, and then the task is left to a takeover.
                self._is_checkpoint_lost = True
                self._is_checkpoint_lost = not self._confirm()
            if self._is_checkpoint_lost:
                raise Unwind
            self.unconfirmed_checkpoint = self._confirm = None

    @contextmanager
    def lock_task(self, *, with_ancestors: bool = False) -> Iterator[Task]:
        """Open a transaction, and give the task's locked row.

        Raises Unwind if the lease has been lost. If the block lets the lease go, and so raises
        Unwind itself, the transaction still commits.
        """
        self.confirm_checkpoint()
        unwind = Unwind()
        with connection_scope(), transaction.atomic():
            if with_ancestors:
                family.lock_ancestors(self.task.pk)
            still_ours = Task.objects.filter(fence=self.task.fence, lease_expires_at__isnull=False)
            task = still_ours.select_for_update(no_key=True).filter(pk=self.task.pk).first()
            if task is not None:
                try:
                    yield self.with_local_state(task)
                    return
                except Unwind as raised:
                    unwind = raised
        raise unwind

    @contextmanager
    def lock_or_requeue(self, *, with_ancestors: bool = False) -> Iterator[Task]:
        """Like `lock_task`, but first requeue a task that has been paused or ended meanwhile."""
        with self.lock_task(with_ancestors=with_ancestors) as task:
            if task.pause or task.ending != self.task.ending:
                requeue(task)
            yield task

    def with_local_state(self, task: Task) -> Task:
        """Add to a fresh copy of the task what only this execution knows."""
        # This is stored only by the write that lets the lease go.
        task.worked += self.elapsed()
        # Otherwise each transaction would read every step again to find the secrets.
        task.secrets, task.tool_secrets = self.task.secrets, self.task.tool_secrets
        return task

    def add_step(self, **fields: Any) -> Step:
        """Make the next step. It is stored once it is admitted, has to wait, or is finished."""
        budget = self.workflow.max_steps if self.workflow else DEFAULT_MAX_STEPS
        if len(self.steps) >= budget and not self.task.ending:
            self.end(Ending.ROLL_BACK, ErrorText.TOO_MANY_STEPS(budget=f"{budget:,}"))
        if self.steps:
            self.steps[-1].unload_large_values()
        self.steps.append(Step(task_id=self.task.pk, position=len(self.steps) + 1, **fields))
        return self.steps[-1]

    def find_tool(self, name: str) -> Tool[..., Any]:
        """Return the tool of this name. If this worker has none, wait for new code."""
        tool = registry.find_tool(self.task.workflow, name)
        return tool or self.wait_for_code(WaitingNote.NO_SUCH_TOOL(name=name))

    def requeue_if_time_is_up(self, *, starts_work: bool = True) -> None:
        """Give other tasks a chance after a time slice, and start nothing on a stopping worker."""
        # The slice starts at the first unfinished step, so that a long replay still gets on.
        if self._slice_ends_at is None and starts_work:
            self._slice_ends_at = time.monotonic() + self._time_slice
            is_up = False
        else:
            is_up = self._slice_ends_at is not None and time.monotonic() >= self._slice_ends_at
        if is_up or (starts_work and self._is_stopping()):
            with self.lock_task() as task:
                requeue(task, then=Suspend)

    def end(self, ending: Ending, error: str, **fields: Any) -> NoReturn:
        """Record that the task fails. The next execution carries that out, as after a crash."""
        with self.lock_task() as task:
            if not task.ending:
                Task.objects.filter(pk=task.pk).update(**fields)
                endings.request_ending(task, ending, error)
                task.move_to_error()
            requeue(task)

    def wait_for_code(self, note: str, differs_at: int | None = None) -> NoReturn:
        """Park the task, because today's code cannot go on with what is stored.

        `differs_at` is the position of the step from which a rerun could go on, if there is one.
        """
        if self.is_resumed:
            # Only a replay from the top can tell whether the code is to blame.
            with self.lock_task() as task:
                requeue(task)
        if self.task.is_dry_run and not self.task.ending:
            # Nobody is going to deploy code for its sake.
            self.end(Ending.FAIL, note)
        with self.lock_task() as task:
            task.differs_at = differs_at
            is_the_apps = self.workflow is not None and not WaitingNote.ENGINE_FAILED.made(note)
            deploys.handle_difference(task, may_withdraw=is_the_apps and not task.ending)
            task.save(update_fields=STAMP_FIELDS)
            park(task, WaitingFor.CODE, note, until=now() + RECHECK_CODE)

    @contextmanager
    def decoding(
        self, problem: WaitingNote, *, differs_at: int | None = None, **values: object
    ) -> Iterator[None]:
        """Wrap the decoding of a stored value. If it no longer fits, wait for new code."""
        try:
            yield
        except Exception as error:  # Also the app's own validators.
            self.wait_for_code(problem(**values, error=error), differs_at)

    @contextmanager
    def in_engine(self) -> Iterator[None]:
        """Wrap the engine's own work, and turn any fault in it into Unwind.

        The workflow must never mistake a fault of ours for the outcome of its call.
        """
        outer = active_task.set(self.place)
        try:
            with connection_scope():
                yield
        except BaseException as error:
            self.is_over = True
            with suppress(Unwind, DatabaseError), connection_scope():
                self.confirm_checkpoint()
            if isinstance(error, Unwind):
                raise
            if _is_lost_connection(error):
                logger.warning("%s will be taken over, after: %r", self.task, error)
            else:
                logger.exception("The engine failed on %s", self.task)
                with suppress(DatabaseError):
                    self.wait_for_code(WaitingNote.ENGINE_FAILED(error=describe_error(error)))
            raise Unwind from None
        finally:
            active_task.reset(outer)


def park(
    task: Task, waiting_for: WaitingFor, note: str, *, until: datetime | None = None
) -> NoReturn:
    """Let a locked task go until it is woken, or until the given time."""
    if task.waiting_for == waiting_for and same_message(task.waiting_note, note):
        # Looking again at the same wait is no work, or a long wait would end in a timeout.
        task.refresh_from_db(fields=["worked"])
    else:
        task.proceed()
        task.wait(waiting_for, note)
        if waiting_for == WaitingFor.CODE:
            task_traits.add(task, Trait.UNRESTORED)
        # The note stays out of the trail, because it may quote arguments.
        audit_events.record(task, "task.waiting", {"waiting_for": waiting_for.value})
    unwind = Unwind if waiting_for == WaitingFor.CODE else Suspend
    if task.wake_at:
        # A wake-up landed while the lease was held.
        requeue(task, then=unwind)
    task.lease_expires_at, task.wake_at, task.sent_at = None, until, None
    # A paused task has not been replayed, and `wait_for_code` decides for itself.
    if waiting_for not in (WaitingFor.PAUSE, WaitingFor.CODE):
        deploys.stamp(task)
        task.differs_at = None
    task.save(update_fields=[*RELEASED_FIELDS, *STAMP_FIELDS])
    raise unwind


def park_for_kill_switch(task: Task, step: Step, *, is_cleared: bool) -> NoReturn:
    """Let a locked task go until the kill switch is released.

    `is_cleared` says that the gate has let the step through. One that is held at a hook has not.
    """
    note = WaitingNote.NEXT_CALL(**describe_held_step(step), cleared="yes" if is_cleared else "")
    park(task, WaitingFor.KILL_SWITCH, note)


def describe_held_step(step: Step) -> dict[str, object]:
    """Return the values for the note of a task whose next attempt is held back.

    An allowed step is stored only once it is admitted. Until then this note is all that
    `call_descriptions` has to go by, so it has more values than its sentence shows.
    """
    amount = step.amount if isinstance(step.amount, dict) else {}
    return {
        "summary": WaitingNote.FIND_OUT(summary=step.summary) if step.in_doubt else step.summary,
        "step": step.position,
        "tool": step.tool,
        "effect": step.effect,
        "undoes": step.undoes_id or "",
        "amount": amount.get("amount", ""),
        "currency": amount.get("currency", ""),
    }


def requeue(task: Task, *, to_queue: str = "", then: type[Unwind] = Unwind) -> NoReturn:
    """Let a locked task go to the back of its usual queue, or of the one that is named."""
    if task.state == State.EXECUTING:
        task.prepare()
    task.lease_expires_at = None
    mark_due(task, now(), to_queue=to_queue)
    task.save(update_fields=RELEASED_FIELDS)
    raise then


def _is_lost_connection(error: BaseException) -> bool:
    # The database also drops a transaction that has stood still, as it does in a busy interpreter.
    was_dropped = isinstance(error.__cause__, IdleInTransactionSessionTimeout)
    return was_dropped or isinstance(error, OperationalError)
