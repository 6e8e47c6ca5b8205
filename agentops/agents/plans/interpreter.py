"""Runs a stored plan. This is ordinary workflow code, so a replay runs it again from the top.

For each step of the plan, in order:

1. It is skipped if it needs the result of a skipped step, or if its `when` is false.
2. The references in its arguments are filled in, and its tool is called. With `batch`, that is
   done for each item of a list, as one batch.
3. If it has `repeat`, the task sleeps and calls again until the `until` condition is true.
4. A failure ends the plan, unless the step is `optional`. Then it counts as skipped.
"""

from collections import defaultdict
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

from agentops.agents.plans import references
from agentops.agents.plans.schema import INPUT, ITEM, BatchOptions, Plan, PlanStep
from agentops.guards.policy.conditions import Condition, Undecidable
from agentops.sdk.batches import invalid_lines
from agentops.sdk.errors import InvalidArguments, StepFailed
from agentops.sdk.files import File, files_in
from agentops.sdk.run import Checkpoint, Run
from agentops.sdk.tools import Tool
from agentops.sdk.values import Json, as_text
from agentops.sdk.values.tags import untagged, without_outer_tag
from agentops.tasks.errors import ErrorText, text_of


class PlanInterpreter:
    """One run of one plan."""

    def __init__(self, run: Run, stored_plan: Json, input: Json) -> None:
        self.run = run
        self.plan = Plan.model_validate(stored_plan)
        # What a reference can name: the input, and the result of each step that has one.
        self.values: dict[str, Json] = {INPUT: input}
        # By a step's id: why it was skipped, and its latest call.
        self.skip_notes: dict[str, str] = {}
        self.calls: dict[str, Checkpoint] = {}
        # The same values with their tags, so that each reaches the next tool as the same value.
        self.tagged = dict(self.values)

    def run_steps(self) -> None:
        """Run every step. Raises the error of the first that fails and is not optional."""
        for step in self.plan.steps:
            with self.run.within(label=step.id):
                self._run_step(step)

    def outcomes(self) -> dict[str, Json]:
        """Return each step's result by its id, or a sentence that says why it has none."""
        outcomes = self.values | self.skip_notes
        return {step.id: outcomes.get(step.id, "Not run") for step in self.plan.steps}

    def result(self) -> Json:
        """Return the plan's `result` filled in. If it has none, return the last step's result."""
        if self.plan.result is not None:
            return self._fill_in_or_null(self.plan.result)
        step_results = [value for name, value in self.values.items() if name != INPUT]
        return step_results[-1] if step_results else None

    def _run_step(self, step: PlanStep) -> None:
        if missing := sorted(step.needs & self.skip_notes.keys()):
            self._skip(step, ErrorText.PLAN_STEP_LACKS_RESULT, other=missing[0])
            return
        with self.run.optional(step.id) if step.optional else nullcontext() as optional_block:
            if step.when and not _evaluate(step, step.when, self.values):
                self._skip(step, ErrorText.PLAN_STEP_NOT_NEEDED)
            elif step.batch:
                self.values[step.id] = self._run_batch(step, step.batch)
            else:
                self.values[step.id] = self._call_and_repeat(step)
                self.tagged[step.id] = self.calls[step.id].stored_output
        if optional_block and optional_block.error:
            self._skip(step, ErrorText.PLAN_STEP_WAS_OPTIONAL, cause=text_of(optional_block.error))

    def _call_and_repeat(self, step: PlanStep) -> Json:
        """Call the step's tool as often as its `repeat` asks, and return the last result."""
        result = self._call_tool(step)
        repeat, calls = step.repeat, 1
        while repeat and not _evaluate(step, repeat.until, self.values | {step.id: result}):
            if calls == repeat.at_most:
                reason = ErrorText.PLAN_REPEATS_USED_UP(condition=repeat.until, count=calls)
                raise _step_error(step, "Exhausted", reason)
            self.run.sleep(repeat.interval)
            result = self._call_tool(step)
            calls += 1
        return result

    def _call_tool(self, step: PlanStep) -> Json:
        tool = self.run.tool(step.tool)
        is_new_call = self.run.upcoming is None
        if is_new_call:
            _require_step_fits_tool(step, tool)
        try:
            args = _arguments(step, tool, self.tagged)
            with self._because(step):
                call = self.run.checkpoint(tool, args)
        except (references.Missing, InvalidArguments) as error:
            raise _step_error(step, "InvalidArguments", str(error)) from None
        self.calls[step.id] = call
        if call.error:
            raise call.error
        return call.output

    def _run_batch(self, step: PlanStep, batch: BatchOptions) -> Json:
        """Run the step's batch, and return the status, the result and the error of each line."""
        tool = self.run.tool(step.tool)
        if self.run.upcoming is None:
            _require_step_fits_tool(step, tool)
        try:
            lines, evidence = self._lines_and_evidence(step, batch, tool)
            title = as_text(references.fill_in(batch.title, self.values))
            with self._because(step):
                results = self.run.batch(
                    tool, lines, title=title, evidence=evidence, at_once=batch.at_once
                )
        except (references.Missing, InvalidArguments) as error:
            raise _step_error(step, "InvalidArguments", str(error)) from None
        if not results:
            # The plan's progress is read from the task's steps, and an empty batch makes none.
            self.run.note(ErrorText.PLAN_STEP_HAS_NO_LINES(id=step.id))
        self.tagged[step.id] = [
            {"status": line.status, "result": line.stored_result, "error": line.error}
            for line in results
        ]
        return untagged(self.tagged[step.id])

    def _lines_and_evidence(
        self, step: PlanStep, batch: BatchOptions, tool: Tool[..., Any]
    ) -> tuple[list[dict[str, Any]], list[list[File]]]:
        """Return the arguments and the files of each line. Raises InvalidArguments and Missing."""
        items = without_outer_tag(references.fill_in(batch.over, self.tagged))
        if not isinstance(items, list):
            raise InvalidArguments("what its batch goes over is not a list.")
        lines, evidence, mistakes = [], [], defaultdict(list)
        for number, item in enumerate(items, 1):
            values = self.tagged | {ITEM: item}
            try:
                lines.append(_arguments(step, tool, values))
                tool.signature.validate(lines[-1])
                files = files_in(untagged(references.fill_in(batch.evidence, values)))
                evidence.append(list(map(File.from_json, files)))
            except (references.Missing, ValueError) as error:
                mistakes[f"{str(error).removesuffix('.')}."].append(number)
        if mistakes:
            raise invalid_lines(mistakes)
        return lines, evidence

    def _because(self, step: PlanStep) -> AbstractContextManager[None]:
        reason = references.fill_in(step.because, self.values)
        return self.run.because(reason or self.run.blocks.reasoning)

    def _skip(self, step: PlanStep, wording: ErrorText, **values: str) -> None:
        self.skip_notes[step.id] = wording(id=step.id, **values)
        self.run.note(self.skip_notes[step.id])

    def _fill_in_or_null(self, value: Json) -> Json:
        """Fill in the references, with null for each value that refers to something missing."""
        if isinstance(value, dict):
            return {key: self._fill_in_or_null(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._fill_in_or_null(item) for item in value]
        try:
            return references.fill_in(value, self.values)
        except references.Missing:
            return None


def _arguments(step: PlanStep, tool: Tool[..., Any], values: dict[str, Json]) -> dict[str, Any]:
    """Return the arguments of one call. Raises InvalidArguments and Missing."""
    args = references.fill_in(step.args, values)
    args = {name: references.coerce_money(tool, name, arg) for name, arg in args.items()}
    return tool.signature.read_references(args)


def _evaluate(step: PlanStep, condition: str, values: dict[str, Json]) -> bool:
    """Return whether one of the step's CEL conditions is true. Raises StepFailed."""
    try:
        return Condition(condition).holds({name: partial(values.get, name) for name in values})
    except Undecidable as error:
        reason = ErrorText.PLAN_CONDITION_UNDECIDABLE(condition=condition, cause=error)
        raise _step_error(step, "Undecidable", reason) from None


def _require_step_fits_tool(step: PlanStep, tool: Tool[..., Any]) -> None:
    """Raise InvalidArguments if a deploy has changed the tool so that the step no longer fits.

    That is a crash of the workflow and no failed step. So if the task has had an effect, it waits
    for new code and is not rolled back.
    """
    referring = {name for name, value in step.args.items() if references.has_references(value)}
    tool.signature.validate({name: step.args[name] for name in step.args.keys() - referring})
    unknown = [name for name in referring if not tool.signature.takes(name)]
    missing = set(tool.signature.required) - step.args.keys()
    if misfits := [*unknown, *missing]:
        raise InvalidArguments(f"{step} no longer fits {tool.name}, at {misfits[0]!r}.")


def _step_error(step: PlanStep, kind: str, reason: str) -> StepFailed:
    """Return the error for a step that failed outside any call of its tool."""
    message = ErrorText.PLAN_STEP_FAILED(id=step.id, kind=kind, why=reason)
    return StepFailed(message, tool=step.tool, kind=kind)
