"""One run of a workflow from the top. This is the `Engine` behind its `Run`."""

import json
import logging
import threading
from collections.abc import Mapping
from copy import deepcopy
from typing import Any, NoReturn

from agentops.engine import children, completing, escalations, review, steps, waits
from agentops.engine.leases import Unwind
from agentops.engine.recovery import Call
from agentops.engine.turn import Turn
from agentops.guards import loops
from agentops.sdk.context import active_run
from agentops.sdk.errors import StepFailed, Stopped, describe, message_of
from agentops.sdk.run import MODEL, Blocks, Checkpoint, Child, Recorded, Run
from agentops.sdk.tools import Tool
from agentops.sdk.values import Json, digest
from agentops.sdk.workflows import Workflow
from agentops.tasks import calls, rerun
from agentops.tasks.models import Ending, Step, StepKind

logger = logging.getLogger(__name__)

MAX_CALL_CHARS_SHOWN = 600
# A workflow that keeps calling after this many unwinds is catching them in a loop.
MAX_CALLS_REFUSED = 1000

METHODS = {
    "now": waits.read_the_time,
    "commit": waits.commit,
    "sleep": waits.sleep,
    "wait_for": waits.wait_for,
    "note": waits.note,
    "ask": waits.ask,
    "escalate": escalations.call_for_help,
    "spawn": children.spawn,
    "join": children.join,
}
# After these the world may have changed, so reading it again is no loop.
LET_THINGS_CHANGE = {"sleep", "wait_for", "ask", "escalate", "spawn", "join"}


class Replay:
    def __init__(self, turn: Turn, left: threading.Event) -> None:
        """`left` tells the worker that this thread will never return."""
        self.turn = turn
        self.left = left
        # The calls that the workflow has yet to make again, the next one last.
        self.recorded = calls.grouped(turn.steps)[::-1]
        self.history = loops.History() if turn.steps else loops.of_conversation(turn.task)
        self.run = Run(self, str(rerun.first_of(turn.task)))
        self.position = 0
        self.calls_refused = 0
        self.thread = threading.get_ident()

    def run_workflow(self) -> NoReturn:
        task, workflow = self.turn.task, self.turn.workflow
        if workflow is None:
            self.turn.wait_for_code(f"The worker has no workflow named {task.workflow!r}.")
        with self.turn.fitting("The task's input no longer fits the workflow"):
            arguments = workflow.signature.decode(deepcopy(task.input))
        active_run.set(self.run)
        try:
            result = workflow.signature.encode_result(workflow.fn(self.run, **arguments))
        except BaseException as error:
            self._end(error=error)
        self._end(result=result)

    def call(self, tool: Tool[..., Any], given: Mapping[str, Any], blocks: Blocks) -> Any:
        made = self._make(tool, given, blocks)
        if not made[-1].error_kind:
            with self.turn.in_engine():
                return self._result(tool, made[-1])
        failure = steps.failure(made)
        if isinstance(failure, StepFailed):
            self.run.shortfalls.append(failure)
        raise failure

    def checkpoint(
        self, tool: Tool[..., Any], given: Mapping[str, Any], blocks: Blocks
    ) -> Checkpoint:
        made = self._make(tool, given, blocks)
        last = made[-1]
        with self.turn.in_engine():
            comments = review.comments(made)
        error = steps.failure(made) if last.error_kind else None
        input, output = deepcopy((last.input, last.output))
        return Checkpoint(last.tool, input, output, error, bool(last.edits), comments, last.note)

    def upcoming(self) -> Recorded | None:
        call = self.recorded[-1] if self.recorded else None
        return Recorded(call[0].tool, call[-1].is_finished) if call else None

    def tool(self, name: str) -> Tool[..., Any]:
        self._check_caller()
        with self.turn.in_engine():
            return self.turn.tool(name)

    def perform(self, method: str, what: dict[str, Json], **settings: Json) -> Json:
        self._check_caller()
        with self.turn.in_engine():
            (step,) = self._next(StepKind.RUN, f"run.{method}", what)
            if not step.is_finished:
                if step.pk is None:
                    step.effect, step.input = "read", what | settings
                    step.reasoning = self.run.blocks.reasoning
                self.turn.share_the_worker()
                with self.turn.advancing() as task:
                    METHODS[method](task, step)
                if task.ending:
                    self.turn.requeue()
        if method in LET_THINGS_CHANGE:
            self.history.waited()
        if step.error_kind:
            raise steps.failure([step])
        return deepcopy(step.output)

    def spawn(self, workflow: Workflow, given: Mapping[str, Any]) -> str:
        what = {"workflow": workflow.name, "input": workflow.signature.proposal(given)}
        input = None if self._is_next("run.spawn", what) else workflow.accept(given)
        return str(self.perform("spawn", what, input=input))

    def join(self, joined: list[Child], at_least: int, timeout: float | None) -> None:
        what = {"children": [child.id for child in joined]}
        errors = self.perform("join", what, timeout=timeout)
        with self.turn.in_engine():
            self.run.shortfalls += children.fill_in(self.turn, joined, errors)
        children.require_enough(joined, at_least, self.position)

    def previous(self) -> Any:
        self._check_caller()
        with self.turn.in_engine():
            previous = self.turn.task.previous
            return previous and children.result_of(self.turn, previous)

    def _make(self, tool: Tool[..., Any], given: Mapping[str, Any], blocks: Blocks) -> list[Step]:
        """The steps of a call. The last has its outcome."""
        self._check_caller()
        proposed = tool.signature.proposal(given)
        # Bad arguments make no step, so a replay has to refuse them just as the first run did.
        input = None if self._is_next(tool.name, proposed) else tool.signature.input(given)
        with self.turn.in_engine():
            self.turn.is_planning = blocks.planning
            made = self._next(StepKind.TOOL, tool.name, proposed)
            if input is not None:
                made[0].reasoning, made[0].confidence = blocks.reasoning, blocks.confidence
                steps.aim(made[0], tool, input)
            fingerprint = loops.fingerprint(tool, made[0].input)
            if input is not None and (loop := self.history.objection(tool, fingerprint)):
                with self.turn.advancing() as task:
                    steps.fail(task, made[0], "LoopDetected", loop)
            # A call with another after it keeps its outcome, whatever it could fall back on today.
            step = made[-1] if self.recorded else Call(self.turn, tool, made, blocks).conclude()
            # No two replies of a model are alike, so they would hide every cycle.
            if step.error_kind != "LoopDetected" and step.label != MODEL:
                self.history.add(fingerprint, step)
            if not step.error_kind:
                self.run.shortfalls += calls.shortfall(made)
        return made

    def _is_next(self, name: str, proposed: dict[str, Json]) -> bool:
        return bool(self.recorded) and self.recorded[-1][0].proposal == digest([name, proposed])

    def _next(self, kind: StepKind, name: str, proposed: dict[str, Json]) -> list[Step]:
        """The steps that this call has so far."""
        if not self.recorded:
            proposal, label = digest([name, proposed]), self.run.blocks.label
            made = [self.turn.add_step(kind=kind, tool=name, proposal=proposal, label=label)]
        elif self._is_next(name, proposed):
            made = self.recorded.pop()
        else:
            step = self.recorded[-1][0]
            was, now_is = _shown(step.tool, step.input), _shown(name, proposed)
            self.turn.wait_for_code(
                f"Step {step.position} was {was}, but the code now calls {now_is}."
            )
        self.position = made[0].position
        return made

    def _result(self, called: Tool[..., Any], step: Step) -> Any:
        signature = (called if step.tool == called.name else self.turn.tool(step.tool)).signature
        with self.turn.fitting(f"The result of {step} no longer fits the tool"):
            return signature.decode_result(step.output)

    def _end(self, result: Json = None, error: BaseException | None = None) -> NoReturn:
        if self.turn.is_over:
            raise Unwind
        crashed = error is not None and not isinstance(error, StepFailed | steps.LostResult)
        if crashed:
            logger.warning("The workflow of %s raised", self.turn.task, exc_info=error)
        if self.recorded:
            does = f"raises {describe(error)}" if error else "ends"
            self.turn.wait_for_code(f"The code now {does} before {self.recorded[-1][0]}.")
        if error and crashed and any(map(_may_have_had_effect, self.turn.steps)):
            self.turn.wait_for_code(f"After an effect, the workflow raised {describe(error)}")
        self.turn.share_the_worker(starts_work=False)
        notes = [_note(each) for each in dict.fromkeys(self.run.shortfalls) if each is not error]
        if isinstance(error, StepFailed):
            ending = Ending.FAIL if isinstance(error, Stopped) else Ending.ROLL_BACK
            self.turn.end(ending, message_of(error), failed_at=error.position, degraded=notes)
        if error:
            self.turn.end(Ending.FAIL, describe(error) if crashed else str(error), degraded=notes)
        completing.complete(self.turn, result, notes)

    def _check_caller(self) -> None:
        if self.turn.is_over:
            self.calls_refused += 1
            if self.calls_refused > MAX_CALLS_REFUSED:
                logger.error("%s loops on a bare `except:`; catch StepFailed.", self.turn.task)
                self.left.set()
                threading.Event().wait()
            raise Unwind
        if threading.get_ident() != self.thread:
            raise RuntimeError("A task has one step in flight; call tools from one thread.")


def _may_have_had_effect(step: Step) -> bool:
    return step.had_effect or step.spawns


def _note(shortfall: str | StepFailed) -> str:
    return shortfall if isinstance(shortfall, str) else f"Went on without {shortfall}"


def _shown(name: str, arguments: dict[str, Json]) -> str:
    return f"{name}({json.dumps(arguments, ensure_ascii=False)[:MAX_CALL_CHARS_SHOWN]})"
