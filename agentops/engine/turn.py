"""One worker's time with one task, from taking its lease to letting it go."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta
from typing import Any, NoReturn

from django.db import DatabaseError, OperationalError, connection
from psycopg.errors import IdleInTransactionSessionTimeout

from agentops.engine import parking
from agentops.engine.leases import Lease, Unwind
from agentops.engine.visits import Claiming, Reporting
from agentops.sdk import registry
from agentops.sdk.context import active_task
from agentops.sdk.errors import describe
from agentops.sdk.tools import Tool
from agentops.sdk.workflows import DEFAULT_MAX_STEPS
from agentops.tasks import events, wishes
from agentops.tasks.models import Ending, Step, Task, WaitingFor
from audit.now import now

logger = logging.getLogger(__name__)

# A starting worker wakes these tasks at once; this covers a fleet that runs two versions.
RECHECK_CODE = timedelta(minutes=1)


class Turn:
    """Every method that lets the lease go raises Unwind."""

    def __init__(self, task: Task, time_slice: float, stopping: Callable[[], bool]) -> None:
        self.task = task
        self.workflow = registry.workflows.get(task.workflow)
        is_new = task.fence == 1 and not task.rerun_of_id
        self.steps = [] if is_new else list(task.steps.order_by("position"))
        secrets = events.learn(task, self.steps)
        # This may read a relative's steps, so it is done before the connection goes back.
        events.secrets_of_tools(task)
        self.lease = Lease(task.pk, task.fence, secrets=secrets, tool_secrets=task.tool_secrets)
        connection.close()
        self.is_over = False
        # The call in hand is part of writing a plan.
        self.is_planning = False
        # Set if an outside agent's request is taking this turn.
        self.visit: Claiming | Reporting | None = None
        self._time_slice, self._stopping = time_slice, stopping
        self._slice_ends: float | None = None

    def add_step(self, **fields: Any) -> Step:
        """The next step. It is stored when it is admitted, or has to wait, or is finished."""
        budget = self.workflow.max_steps if self.workflow else DEFAULT_MAX_STEPS
        if len(self.steps) >= budget and not self.task.ending:
            self.end(Ending.ROLL_BACK, f"The task used up its budget of {budget:,} steps.")
        self.steps.append(Step(task_id=self.task.pk, position=len(self.steps) + 1, **fields))
        return self.steps[-1]

    def tool(self, name: str) -> Tool[..., Any]:
        tool = registry.tool_of(self.task.workflow, name)
        return tool or self.wait_for_code(f"The worker has no tool named {name!r}.")

    def share_the_worker(self, *, starts_work: bool = True) -> None:
        # The slice starts at the first unfinished step, so that a long replay still gets on.
        if self._slice_ends is None and starts_work:
            self._slice_ends = time.monotonic() + self._time_slice
            is_spent = False
        else:
            is_spent = self._slice_ends is not None and time.monotonic() >= self._slice_ends
        if is_spent or (starts_work and self._stopping()):
            self.requeue()

    @contextmanager
    def advancing(self, *, with_ancestors: bool = False) -> Iterator[Task]:
        """`Lease.holding`, unless someone has paused or ended the task during this turn."""
        with self.lease.holding(with_ancestors=with_ancestors) as task:
            if not task.pause and task.ending == self.task.ending:
                yield task
                return
            parking.requeue(task)

    def requeue(self) -> NoReturn:
        with self.lease.holding() as task:
            parking.requeue(task)
        raise Unwind

    def park(self, waiting_for: WaitingFor, note: str, until: datetime | None = None) -> NoReturn:
        with self.lease.holding() as task:
            parking.park(task, waiting_for, note, until=until)
        raise Unwind

    def end(self, ending: Ending, error: str, **fields: Any) -> NoReturn:
        """The next turn carries the ending out, just as it would after a crash."""
        with self.lease.holding() as task:
            if not task.ending:
                Task.objects.filter(pk=task.pk).update(**fields)
                wishes.end(task, ending, error)
                task.give_up()
            parking.requeue(task)
        raise Unwind

    def wait_for_code(self, difference: str) -> NoReturn:
        self.park(WaitingFor.CODE, difference, now() + RECHECK_CODE)

    @contextmanager
    def fitting(self, problem: str) -> Iterator[None]:
        """For reading stored values with the code of today."""
        try:
            yield
        except Exception as error:  # Also the app's own validators.
            self.wait_for_code(f"{problem}: {error}")

    @contextmanager
    def in_engine(self) -> Iterator[None]:
        """The workflow must never mistake a fault of ours for the outcome of its call."""
        outer = active_task.set(lambda: (str(self.task.pk), len(self.steps)))
        try:
            yield
        except BaseException as error:
            self.is_over = True
            if _is_lost_connection(error):
                logger.warning("%s will be taken over, after: %r", self.task, error)
            elif not isinstance(error, Unwind):
                logger.exception("The engine failed on %s", self.task)
                with suppress(DatabaseError):
                    self.wait_for_code(f"The engine failed with {describe(error)}")
            raise Unwind from None
        finally:
            active_task.reset(outer)


def _is_lost_connection(error: BaseException) -> bool:
    # The database also drops a transaction that has stood still, as it does in a busy interpreter.
    was_dropped = isinstance(error.__cause__, IdleInTransactionSessionTimeout)
    return was_dropped or isinstance(error, OperationalError)
