"""Runs a workflow from the top, and answers each call that it makes.

`Replay` is the `Engine` behind the workflow's `Run`. For each call of a tool it does this:

1. It compares the call with the one that an earlier run made at this point. If they differ, the
   task waits for new code.
2. If the call is new, it validates the arguments, makes a step, and checks for a loop.
3. If the call has not finished, `calls.run_call` runs it.
4. It returns the result as decoded from the checkpoint, or raises the call's error.
"""

import json
import logging
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from copy import deepcopy
from functools import wraps
from itertools import takewhile
from typing import Any, Concatenate, NoReturn, ParamSpec, TypeVar

from agentops.db.connections import connection_scope
from agentops.engine import (
    calls,
    completion,
    continuation,
    dry_runs,
    escalations,
    kept_workflows,
    progress,
    run_methods,
    steps,
    turns,
)
from agentops.engine.batches import batch_step, creation
from agentops.engine.execution import Execution, Suspend, Unwind, requeue
from agentops.engine.steps import Call
from agentops.guards import loops
from agentops.sdk.batches import LineResult, ProposedBatch
from agentops.sdk.context import active_task
from agentops.sdk.errors import StepFailed, Stopped, describe_error
from agentops.sdk.progress import Progress
from agentops.sdk.run import Blocks, Checkpoint, Child, OptionalBlock, RecordedCall, Run
from agentops.sdk.tools import Tool, active_run
from agentops.sdk.values import Json, digest
from agentops.sdk.workflows import Workflow
from agentops.tasks import errors, family, report
from agentops.tasks.models import Ending, ErrorKind, Line, Step, StepKind, Task, group_by_call
from agentops.tasks.wording import ReportLine, WaitingNote
from audit.format.evidence import BATCH

logger = logging.getLogger(__name__)

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

MAX_CALL_CHARS_SHOWN = 600
# A workflow that keeps calling after this many unwinds is catching them in a loop.
MAX_CALLS_AFTER_UNWIND = 1000
RUN_METHODS: dict[str, Callable[[Task, Step], None]] = {
    "now": run_methods.read_the_time,
    "commit": run_methods.commit,
    "patched": run_methods.patched,
    "sleep": run_methods.sleep,
    "wait_for": run_methods.wait_for,
    "note": run_methods.note,
    "ask": run_methods.ask,
    "escalate": escalations.escalate_problem,
    "spawn": run_methods.spawn,
    "join": run_methods.join,
}
# After these the world may have changed, so reading it again is no loop.
METHODS_THAT_WAIT = {"sleep", "wait_for", "ask", "escalate", "spawn", "join"}


def _resumable(
    method: Callable[Concatenate["Replay", Arguments], Result],
) -> Callable[Concatenate["Replay", Arguments], Result]:
    """Let a long task's workflow wait inside this method, and run it again on the next wake."""

    @wraps(method)
    def call(replay: "Replay", /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        while True:
            steps_behind = replay.steps_behind()
            try:
                return method(replay, *args, **kwargs)
            except Suspend:
                if (execution := kept_workflows.wait(replay.execution, steps_behind)) is None:
                    raise
            with execution.in_engine():
                replay.go_on_with(execution, steps_behind)

    return call


class Replay:
    """One run of a workflow's function, in the thread that makes this object."""

    def __init__(self, execution: Execution) -> None:
        # The answer of each `run.patched`. Its steps are not compared, so it can be deleted later.
        self.patches: dict[str, bool] = {}
        self.go_on_with(execution, steps_behind=0)
        # A kept workflow goes on with later executions.
        active_task.set(lambda: self.execution.place())
        self.history = (
            loops.History() if execution.steps else loops.conversation_history(execution.task)
        )
        if execution.task.inherited:
            self.history.inherit(execution.task.inheritance.writes)
        self.run = Run(self, str(family.first_run(execution.task)), execution.task.overrides)
        self.position = 0
        self.calls_after_unwind = 0
        self.thread = threading.get_ident()

    @classmethod
    def run_here(cls, execution: Execution) -> None:
        """Replay the task's workflow in this thread, until that is unwound."""
        replay = None
        try:
            replay = cls(execution)
            replay._run_workflow()
        except BaseException:
            execution = replay.execution if replay else execution
            with suppress(Unwind), execution.in_engine():
                raise
        finally:
            execution.is_done.set()

    def go_on_with(self, execution: Execution, steps_behind: int) -> None:
        """Work for this execution, of whose steps the workflow has so many behind it."""
        self.execution, ahead = execution, execution.steps[steps_behind:]
        # The calls that the workflow has yet to make again, the next one last.
        self.recorded = group_by_call(step for step in ahead if not step.is_patch)[::-1]
        self.patches |= {step.input["name"]: True for step in ahead if step.is_patch}
        # Those that no other step follows yet. Code that does not ask for them would go on the old
        # way, and leave a task that neither the old nor the new code could replay.
        last_patches = takewhile(lambda step: step.is_patch, reversed(ahead))
        self.unasked_patches = {step.input["name"]: step for step in last_patches}

    def steps_behind(self) -> int:
        """Return how many of the task's steps come before the workflow's next call."""
        return self.recorded[-1][0].position - 1 if self.recorded else len(self.execution.steps)

    def _run_workflow(self) -> NoReturn:
        """Call the workflow's function, and end the task with what it returns or raises."""
        task, workflow = self.execution.task, self.execution.workflow
        if task.line_number:
            self._run_line()
        if workflow is None:
            self.execution.wait_for_code(WaitingNote.NO_SUCH_WORKFLOW(name=task.workflow))
        with self.execution.decoding(WaitingNote.INPUT_DOES_NOT_FIT):
            arguments = workflow.signature.decode(deepcopy(task.input))
        if task.turn_number and not self.execution.steps:
            turns.wait_for_earlier_turns(self.execution)
        active_run.set(self.run)
        try:
            result = workflow.signature.encode_result(workflow.fn(self.run, **arguments))
        except BaseException as error:
            self._end(error=error)
        self._end(result=result)

    def _run_line(self) -> NoReturn:
        """Make the one call of a task that is a line of a batch, and end the task with it."""
        line = Line.objects.select_related("batch").defer("search").get(task=self.execution.task)
        tool = self.execution.find_tool(line.batch.tool)
        # The task's input stays as it was, while a deploy may give the line new defaults.
        given = deepcopy(self.execution.task.input)
        with self.execution.decoding(WaitingNote.INPUT_DOES_NOT_FIT):
            tool.signature.decode(deepcopy(given))
        call_steps = self._call_tool(tool, given, creation.blocks_of(line.batch, line))
        last = call_steps[-1]
        self._end(last.output, steps.error_for_workflow(call_steps) if last.error_kind else None)

    def call(self, tool: Tool[..., Any], given: Mapping[str, Any], blocks: Blocks) -> Any:
        """Make a call of a tool, and return its result or raise its error."""
        call_steps = self._call_tool(tool, given, blocks)
        if not call_steps[-1].error_kind:
            with self.execution.in_engine():
                return self._decode_result(tool, call_steps[-1])
        failure = steps.error_for_workflow(call_steps)
        if isinstance(failure, StepFailed):
            self.run.shortfalls.append(failure)
        raise failure

    @_resumable
    def _call_tool(
        self, tool: Tool[..., Any], given: Mapping[str, Any], blocks: Blocks
    ) -> list[Step]:
        """Return the steps of a call, once it has finished. The last one has its outcome."""
        self._check_thread()
        proposed = tool.signature.proposal(given)
        is_new = not self._is_next(tool.name, proposed)
        # Bad arguments make no step, so a replay has to refuse them just as the first run did.
        input = tool.signature.input(given) if is_new else {}
        with self.execution.in_engine():
            self.execution.is_planning = blocks.planning
            call = Call(tool, self._next_steps(StepKind.TOOL, tool.name, proposed), blocks)
            first = call.steps[0]
            if is_new:
                first.reasoning, first.confidence = blocks.reasoning, blocks.confidence
                first.evidence = list(blocks.evidence)
                first.is_simulated = self.execution.task.simulates(tool.effect)
                steps.set_call(first, tool, input)
            if is_new and first.evidence:
                # Admission would store the step without its evidence.
                with self.execution.lock_or_requeue():
                    steps.save(first)
            fingerprint = loops.fingerprint(tool, first.input)
            if is_new and (loop := self.history.objection(tool, fingerprint)):
                with self.execution.lock_or_requeue() as task:
                    steps.fail(task, first, ErrorKind.LOOP_DETECTED, loop)
            # A call with another after it keeps its outcome, whatever it could fall back on today.
            if call.steps[-1] is self.execution.steps[-1]:
                self._run_last_call(call)
            last = call.steps[-1]
            # No two replies of a model are alike, so they would hide every cycle.
            if last.error_kind != ErrorKind.LOOP_DETECTED and not last.asks_a_model:
                self.history.add(fingerprint, last)
            if not last.error_kind:
                self.run.shortfalls += report.degraded_notes(call.steps)
        return call.steps

    def _run_last_call(self, call: Call) -> None:
        """Run the task's latest call. `comparison` overrides this, so that no tool runs."""
        calls.run_call(self.execution, call)

    def _is_next(self, name: str, proposed: dict[str, Json]) -> bool:
        """Whether an earlier run made this same call at this point."""
        return bool(self.recorded) and self.recorded[-1][0].proposal == digest([name, proposed])

    def _next_steps(self, kind: StepKind, name: str, proposed: dict[str, Json]) -> list[Step]:
        """Return the stored steps of the next call, or one new step if it has none."""
        if not self.recorded and self.unasked_patches and name != "run.patched":
            step = min(self.unasked_patches.values(), key=lambda each: each.position)
            self.execution.wait_for_code(_describe_difference(step, name, proposed), step.position)
        if not self.recorded:
            proposal, label = digest([name, proposed]), self.run.blocks.label
            found = [self.execution.add_step(kind=kind, tool=name, proposal=proposal, label=label)]
        elif self._is_next(name, proposed):
            found = self.recorded.pop()
        else:
            step = self.recorded[-1][0]
            self.execution.wait_for_code(_describe_difference(step, name, proposed), step.position)
        self.position = found[0].position
        return found

    def _decode_result(self, called: Tool[..., Any], step: Step) -> Any:
        tool = called if step.tool == called.name else self.execution.find_tool(step.tool)
        problem = WaitingNote.RESULT_DOES_NOT_FIT
        # A large one is read from the database, and a fault in that says nothing about the code.
        with connection_scope():
            output = step.output
        with self.execution.decoding(problem, step=step, differs_at=step.position):
            return tool.signature.decode_result(output)

    def checkpoint(
        self, tool: Tool[..., Any], given: Mapping[str, Any], blocks: Blocks
    ) -> Checkpoint:
        """Make a call of a tool, and return its outcome as JSON, without raising its error."""
        call_steps = self._call_tool(tool, given, blocks)
        with self.execution.in_engine():
            return calls.as_checkpoint(call_steps)

    @_resumable
    def batch(self, proposed: ProposedBatch, blocks: Blocks) -> list[LineResult]:
        """Run a batch as one step, and return what became of each of its lines."""
        self._check_thread()
        tool, proposals = proposed.tool, proposed.proposals()
        what = {"tool": tool.name, "count": len(proposals), "lines": digest(proposals)}
        inputs = None if self._is_next(BATCH, what) else proposed.inputs()
        with self.execution.in_engine():
            (step,) = self._next_steps(StepKind.RUN, BATCH, what)
            if inputs:
                step.input = what | {"title": proposed.title, "at_once": proposed.at_once}
                if self.execution.task.is_dry_run:
                    with self.execution.lock_or_requeue() as task:
                        dry_runs.simulate_method(self.execution, task, step)
                else:
                    creation.create(self.execution, step, proposed, inputs, blocks)
            batch_step.run(self.execution, step, tool)
            results = batch_step.results(self.execution, step, tool)
        self.history.waited()
        self.run.shortfalls += batch_step.shortfalls(step)
        return results

    def upcoming(self) -> RecordedCall | None:
        """Return the call that this replay has to make next, if an earlier run made one."""
        call = self.recorded[-1] if self.recorded else None
        return RecordedCall(call[0].tool, call[-1].is_finished) if call else None

    def is_next_recorded(self, tool: Tool[..., Any], given: Mapping[str, Any]) -> bool:
        """Return whether an earlier run made this same call at this point."""
        return self._is_next(tool.name, tool.signature.proposal(given))

    def tool(self, name: str) -> Tool[..., Any]:
        """Return the tool of this name. If this worker has none, the task waits for new code."""
        self._check_thread()
        with self.execution.in_engine():
            return self.execution.find_tool(name)

    @_resumable
    def perform(self, /, method: str, what: dict[str, Json], **settings: Json) -> Json:
        """Run a method of `Run` as a step. A replay must repeat `what`, but not `settings`."""
        return self._perform(method, what, settings)

    def _perform(self, method: str, what: dict[str, Json], settings: dict[str, Json]) -> Json:
        self._check_thread()
        with self.execution.in_engine():
            (step,) = self._next_steps(StepKind.RUN, f"run.{method}", what)
            if not step.is_finished:
                if step.pk is None:
                    step.effect, step.input = "read", what | settings
                    step.reasoning = self.run.blocks.reasoning
                self.execution.requeue_if_time_is_up()
                with self.execution.lock_or_requeue() as task:
                    if task.is_dry_run:
                        dry_runs.simulate_method(self.execution, task, step)
                    if not step.is_finished:
                        RUN_METHODS[method](task, step)
                    if task.ending:
                        requeue(task)
        if method in METHODS_THAT_WAIT:
            self.history.waited()
        if step.error_kind:
            raise steps.error_for_workflow([step])
        return deepcopy(step.output)

    @_resumable
    def patched(self, name: str) -> bool:
        """Return whether the task takes the new way, which it does unless it is past this point."""
        self._check_thread()
        self.unasked_patches.pop(name, None)
        if name not in self.patches:
            is_past_it = bool(self.recorded)
            if not is_past_it:
                self._perform("patched", {"name": name}, {})
            self.patches[name] = not is_past_it
        return self.patches[name]

    def progress(self, said: Progress) -> None:
        """Report progress, unless an earlier run has been past this point."""
        if not (self.recorded or self.execution.is_over):
            progress.report(self.execution.task, len(self.execution.steps) + 1, said)

    def spawn(self, workflow: Workflow, given: Mapping[str, Any]) -> str:
        """Start a child task, and return its id."""
        what = {"workflow": workflow.name, "input": workflow.signature.proposal(given)}
        input = None if self._is_next("run.spawn", what) else workflow.accept(given)
        return str(self.perform("spawn", what, input=input))

    def join(self, children: list[Child], at_least: int, timeout: float | None) -> None:
        """Wait for the children, and fill in the result or the error of each."""
        what = {"children": [child.id for child in children]}
        outcomes = self.perform("join", what, timeout=timeout)
        with self.execution.in_engine():
            self.run.shortfalls += run_methods.fill_in_children(self.execution, children, outcomes)
        run_methods.require_enough_children(children, at_least, self.position)

    def previous(self) -> Any:
        """Return the result of the schedule's last completed task, if there is one."""
        self._check_thread()
        with self.execution.in_engine():
            previous = self.execution.task.previous
            return previous and run_methods.decode_task_result(self.execution, previous)

    def continue_as_new(self, given: Mapping[str, Any]) -> NoReturn:
        """End the task as if its workflow had returned, and start the next one of its chain."""
        self._check_thread()
        next_input = continuation.accept(self.execution, given)
        with self.execution.in_engine():
            self._end(next_input=next_input)

    def _end(
        self, result: Json = None, error: BaseException | None = None, next_input: Json = None
    ) -> NoReturn:
        """Complete or fail the task, unless the code has stopped short of what is stored."""
        execution = self.execution
        if execution.is_over:
            raise Unwind
        has_crashed = error is not None and not isinstance(error, StepFailed | steps.LostResult)
        if has_crashed:
            logger.warning("The workflow of %s raised", execution.task, exc_info=error)
        if self.recorded:
            step = self.recorded[-1][0]
            note = WaitingNote.ENDS_EARLY(step=step)
            if error:
                note = WaitingNote.RAISES_EARLY(error=describe_error(error), step=step)
            execution.wait_for_code(note, step.position)
        has_had_effect = any(s.had_effect or s.starts_children for s in execution.steps)
        if error and has_crashed and has_had_effect:
            execution.wait_for_code(WaitingNote.CRASHED_AFTER_EFFECT(error=describe_error(error)))
        execution.requeue_if_time_is_up(starts_work=False)
        degraded = _degraded_notes([each for each in self.run.shortfalls if each is not error])
        if isinstance(error, StepFailed):
            ending = Ending.FAIL if isinstance(error, Stopped) else Ending.ROLL_BACK
            message = errors.masked_text_of(error)
            execution.end(ending, message, failed_at=error.position, degraded=degraded)
        if error:
            message = describe_error(error) if has_crashed else errors.text_of(error)
            execution.end(Ending.FAIL, message, degraded=degraded)
        if next_input is not None:
            continuation.complete(execution, next_input, self.history, degraded)
        completion.complete(execution, result, degraded)

    def _check_thread(self) -> None:
        """Refuse a call from another thread, or from a workflow that has swallowed Unwind."""
        if self.execution.is_over:
            self.calls_after_unwind += 1
            if self.calls_after_unwind > MAX_CALLS_AFTER_UNWIND:
                logger.error("%s loops on a bare `except:`; catch StepFailed.", self.execution.task)
                self.execution.is_done.set()
                # Nothing can end this thread, so it sleeps for good and uses no more CPU.
                threading.Event().wait()
            raise Unwind
        if threading.get_ident() != self.thread:
            raise RuntimeError("A task has one step in flight; call tools from one thread.")


def _degraded_notes(shortfalls: list[str | StepFailed | OptionalBlock]) -> list[str]:
    """Return each note once. Two failed calls are two notes, even if they read the same."""
    notes: dict[str | StepFailed, str] = {}
    for each in shortfalls:
        if isinstance(each, StepFailed):
            notes[each] = ReportLine.WENT_ON_WITHOUT(error=errors.text_of(each))
        elif isinstance(each, OptionalBlock):
            assert each.error
            note = ReportLine.BLOCK_SKIPPED(label=each.label, error=errors.text_of(each.error))
            notes[note] = note
        else:
            notes.setdefault(each, each)
    return list(notes.values())


def _describe_difference(step: Step, name: str, proposed: dict[str, Json]) -> str:
    changed = sorted(key for key, value in proposed.items() if step.input.get(key) != value)
    return WaitingNote.DIFFERENT_CALL(
        position=step.position,
        was=_describe_call(step.tool, step.input),
        now=_describe_call(name, proposed),
        # The sentence does not show this. Tasks that differ in the same way have the same.
        change=f"{step.tool} {name} {changed if name == step.tool else ''}",
    )


def _describe_call(name: str, arguments: dict[str, Json]) -> str:
    return f"{name}({json.dumps(arguments, ensure_ascii=False)[:MAX_CALL_CHARS_SHOWN]})"
