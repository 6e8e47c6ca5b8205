"""One run of a workflow from the top, under a lease."""

import json
import logging
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from copy import deepcopy
from datetime import datetime, timedelta
from typing import Any, NoReturn

from django.db import DatabaseError, OperationalError, connection

from agentops.engine import attempts, outcomes, parking, review, steps
from agentops.engine.calling import describe
from agentops.engine.leases import Lease, Unwind
from agentops.sdk import registry
from agentops.sdk.context import active_run
from agentops.sdk.errors import Rejected, StepFailed, Unstorable
from agentops.sdk.run import Reasoning, Run
from agentops.sdk.tools import Tool
from agentops.sdk.values import Json, digest
from agentops.tasks.models import Step, StepStatus, Task, WaitingFor
from audit.now import now

logger = logging.getLogger(__name__)

# After this long a task goes to the back of the queue, so that long ones cannot fill a worker.
TIME_SLICE_SECONDS = 10
# A starting worker wakes these tasks at once; this covers a fleet that runs two versions.
RECHECK_CODE = timedelta(minutes=1)
MAX_CALL_CHARS_SHOWN = 600
# A workflow that keeps calling after this many unwinds is catching them in a loop.
MAX_CALLS_REFUSED = 1000


class LostResult(Unstorable):
    """The step happened, but its result is gone, and no change of code can bring it back."""


class Replay:
    def __init__(self, lease: Lease, task: Task, stopping: Callable[[], bool]) -> None:
        self.lease = lease
        self.task = task
        self.stopping = stopping
        # A first lease finds no steps.
        self.steps = list(task.steps.order_by("position")) if lease.fence > 1 else []
        connection.close()
        self.position = 0
        self.unwinding = False
        self.slice_ends: float | None = None
        self.calls_refused = 0
        self.thread: int | None = None
        self.over = threading.Event()

    def run(self) -> None:
        """Returns once the task is parked or final, or the lease is lost."""
        threading.Thread(target=self._in_own_thread, name=f"task {self.task}", daemon=True).start()
        self.over.wait()

    def _in_own_thread(self) -> None:
        # Its own, so that a workflow which will not unwind can be left behind.
        self.thread = threading.get_ident()
        try:
            with suppress(Unwind), self._in_engine():
                self._run_workflow()
        finally:
            connection.close()
            self.over.set()

    def _run_workflow(self) -> NoReturn:
        workflow = registry.workflows.get(self.task.workflow)
        if workflow is None:
            self._wait_for_code(f"The worker has no workflow named {self.task.workflow!r}.")
        with self._fitting("The task's input no longer fits the workflow"):
            arguments = workflow.signature.decode(deepcopy(self.task.input))
        run = Run(self, str(self.task.pk))
        active_run.set(run)
        try:
            result = workflow.signature.encode_result(workflow.fn(run, **arguments))
        except BaseException as error:
            self._end(run, error=error)
        self._end(run, result=result)

    def call(self, tool: Tool[..., Any], given: Mapping[str, Any], reasoning: Reasoning) -> Any:
        self._check_caller()
        proposed = tool.signature.proposal(given)
        recorded = self.steps[self.position : self.position + 1]
        is_known = any(step.proposal == _proposal(tool.name, proposed) for step in recorded)
        # Bad arguments make no step, so a replay has to refuse them just as the first run did.
        input = None if is_known else tool.signature.input(given)
        with self._in_engine():
            step = self._next_step(tool.name, proposed)
            if input is not None:
                step.reasoning, step.confidence = reasoning.text, reasoning.confidence
                steps.aim(step, tool, input)
            if not step.is_finished:
                self._share_the_worker()
                self._finish(tool, step)
            if not step.error_kind:
                with self._fitting(f"The result of {step} no longer fits the tool"):
                    return tool.signature.decode_result(step.output)
        raise _failure(step)

    def now(self) -> datetime:
        self._check_caller()
        with self._in_engine():
            step = self._next_step("run.now", {})
            if not step.is_finished:
                step.effect, step.input, step.summary = "read", {}, "Read the time"
                with self.lease.holding() as task:
                    steps.succeed(task, step, now().isoformat())
            return datetime.fromisoformat(step.output)

    def _finish(self, tool: Tool[..., Any], step: Step) -> None:
        """Bring the step to its checkpoint, or park the task on the way."""
        while not step.is_finished:
            if step.status == StepStatus.RUNNING:
                attempts.give_up(self.lease, self.task, tool, step)
            elif step.status == StepStatus.UNKNOWN:
                outcomes.settle(self.lease, tool, step)
            elif step.tries == 0 or outcomes.may_retry(self.lease, tool, step):
                if step.pk:
                    self._aim_again(tool, step)
                approved_by = review.clear(self.lease, tool, step)
                if approved_by is not None:
                    attempts.attempt(self.lease, self.task, tool, step, approved_by)

    def _next_step(self, name: str, proposed: dict[str, Json]) -> Step:
        self.position += 1
        proposal = _proposal(name, proposed)
        if self.position > len(self.steps):
            self.steps.append(
                Step(task_id=self.task.pk, position=self.position, tool=name, proposal=proposal)
            )
        step = self.steps[self.position - 1]
        if step.proposal != proposal:
            was, now_is = _shown(step.tool, step.input), _shown(name, proposed)
            self._wait_for_code(f"Step {step.position} was {was}, but the code now calls {now_is}.")
        return step

    def _aim_again(self, tool: Tool[..., Any], step: Step) -> None:
        """Check a stored call against the code of today."""
        with self._fitting(f"The arguments of {step} no longer fit the tool"):
            input = tool.signature.input(deepcopy(step.input))
        if step.tries == 0:
            steps.aim(step, tool, input)
        elif (digest(input), tool.effect) != (digest(step.input), step.effect):
            self._wait_for_code(f"{step.tool} has changed since {step} was first tried.")

    def _share_the_worker(self) -> None:
        # The slice starts at the first unfinished step, so that a long replay still gets on.
        moment = time.monotonic()
        self.slice_ends = self.slice_ends or moment + TIME_SLICE_SECONDS
        if self.stopping() or moment > self.slice_ends:
            with self.lease.holding() as task:
                parking.requeue(task)

    def _end(self, run: Run, result: Json = None, error: BaseException | None = None) -> NoReturn:
        if self.unwinding:
            raise Unwind
        crashed = error is not None and not isinstance(error, StepFailed | LostResult)
        if crashed:
            logger.warning("The workflow of %s raised", self.task, exc_info=error)
        if self.position < len(self.steps):
            ending = f"raises {describe(error)}" if error else "ends"
            self._wait_for_code(f"The code now {ending} before {self.steps[self.position]}.")
        if error and crashed and any(step.had_effect for step in self.steps):
            self._wait_for_code(f"After an effect, the workflow raised {describe(error)}")
        with self.lease.holding() as task:
            if error is None:
                parking.complete(task, result, run.degraded)
            else:
                message = str(error) if isinstance(error, StepFailed) else describe(error)
                parking.fail(task, message, run.degraded)
        raise Unwind

    def _wait_for_code(self, difference: str) -> NoReturn:
        with self.lease.holding() as task:
            parking.park(task, WaitingFor.CODE, difference, until=now() + RECHECK_CODE)
        raise Unwind

    def _check_caller(self) -> None:
        if self.unwinding:
            self.calls_refused += 1
            if self.calls_refused > MAX_CALLS_REFUSED:
                logger.error("%s loops on a bare `except:`; catch StepFailed instead.", self.task)
                self.over.set()
                threading.Event().wait()
            raise Unwind
        if threading.get_ident() != self.thread:
            raise RuntimeError("A task has one step in flight; call tools from one thread.")

    @contextmanager
    def _in_engine(self) -> Iterator[None]:
        """The workflow must never mistake a fault of ours for the outcome of its call."""
        try:
            yield
        except BaseException as error:
            self.unwinding = True
            if isinstance(error, OperationalError):
                logger.warning("%s will be taken over, after: %r", self.task, error)
            elif not isinstance(error, Unwind):
                logger.exception("The engine failed on %s", self.task)
                with suppress(DatabaseError):
                    self._wait_for_code(f"The engine failed with {describe(error)}")
            raise Unwind from None

    @contextmanager
    def _fitting(self, problem: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Also the app's own validators.
            self._wait_for_code(f"{problem}: {error}")


def _proposal(name: str, proposed: dict[str, Json]) -> str:
    return digest([name, proposed])


def _failure(step: Step) -> Exception:
    if step.status == StepStatus.SUCCEEDED:
        return LostResult(step.error.removeprefix(f"{step.error_kind}: "))
    raised = Rejected if step.error_kind == "Rejected" and step.approval_id else StepFailed
    return raised(f"{step.tool}: {step.error}", tool=step.tool, kind=step.error_kind)


def _shown(name: str, arguments: dict[str, Json]) -> str:
    return f"{name}({json.dumps(arguments, ensure_ascii=False)[:MAX_CALL_CHARS_SHOWN]})"
