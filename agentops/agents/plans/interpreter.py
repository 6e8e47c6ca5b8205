"""Follows a stored plan, as a workflow would."""

from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from agentops.agents.plans import references
from agentops.agents.plans.schema import INPUT, Plan, PlanStep
from agentops.guards.policy.conditions import Condition, Undecidable
from agentops.sdk.errors import InvalidArguments, StepFailed
from agentops.sdk.run import Checkpoint, Run
from agentops.sdk.tools import Tool
from agentops.sdk.values import Json


@dataclass
class PlanInterpreter:
    run: Run
    plan: Plan
    # The input, and the result of each step that has one.
    known: dict[str, Json]
    skipped: dict[str, str] = field(default_factory=dict)
    calls: dict[str, Checkpoint] = field(default_factory=dict)

    @classmethod
    def of(cls, run: Run, stored: Json, input: Json) -> "PlanInterpreter":
        return cls(run, Plan.model_validate(stored), {INPUT: input})

    def follow(self) -> None:
        for step in self.plan.steps:
            with self.run.within(label=step.id):
                self._take(step)

    @property
    def outcomes(self) -> dict[str, Json]:
        had = self.known | self.skipped
        return {step.id: had.get(step.id, "Not run") for step in self.plan.steps}

    def result(self) -> Json:
        """What `result` says, with null for what is not there; or else the last result."""
        if self.plan.result is None:
            return list((self.known | {INPUT: None}).values())[-1]
        return self._leniently(self.plan.result)

    def _take(self, step: PlanStep) -> None:
        if absent := sorted(step.needs & self.skipped.keys()):
            self._skip(step, f"it needs the result of {absent[0]}")
            return
        with self.run.optional(step.id) if step.optional else nullcontext() as block:
            if not step.when or self._holds(step, step.when, self.known):
                self.known[step.id] = self._repeat(step)
            else:
                self._skip(step, "its condition does not hold")
        if block and block.error:
            self._skip(step, f"it is optional, and failed with {block.error}")

    def _repeat(self, step: PlanStep) -> Json:
        result, calls, repeat = self._call(step), 1, step.repeat
        while repeat and not self._holds(step, repeat.until, self.known | {step.id: result}):
            if calls == repeat.at_most:
                raise _failed(step, "Exhausted", f"{repeat.until} did not hold after {calls} calls")
            self.run.sleep(repeat.interval)
            result, calls = self._call(step), calls + 1
        return result

    def _call(self, step: PlanStep) -> Json:
        tool = self.run.tool(step.tool)
        if self.run.upcoming is None:
            _require_fit(step, tool)
        try:
            # With their tags, so that a result reaches the next tool as the same value.
            stored = {name: self.calls[name].stored_output for name in self.known if name != INPUT}
            args = references.filled(step.args, self.known | stored)
            reason = references.filled(step.because, self.known)
            args = {name: references.fitted(tool, name, value) for name, value in args.items()}
            with self.run.because(reason or self.run.blocks.reasoning):
                call = self.run.checkpoint(tool, tool.signature.read_references(args))
        except (references.Missing, InvalidArguments) as error:
            raise _failed(step, "InvalidArguments", str(error)) from None
        self.calls[step.id] = call
        if call.error:
            raise call.error
        return call.output

    def _holds(self, step: PlanStep, source: str, known: dict[str, Json]) -> bool:
        try:
            return Condition(source).holds({name: partial(known.get, name) for name in known})
        except Undecidable as why:
            raise _failed(step, "Undecidable", f"{source} could not be evaluated: {why}") from None

    def _skip(self, step: PlanStep, why: str) -> None:
        self.skipped[step.id] = f"Skipped {step.id}: {why}"
        self.run.note(self.skipped[step.id])

    def _leniently(self, value: Json) -> Json:
        if isinstance(value, dict):
            return {key: self._leniently(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._leniently(item) for item in value]
        try:
            return references.filled(value, self.known)
        except references.Missing:
            return None


def _require_fit(step: PlanStep, tool: Tool[..., Any]) -> None:
    """After a deploy it may not. As with any crash after an effect, the task waits for `code`."""
    referring = {name for name, value in step.args.items() if any(references.found_in(value))}
    tool.signature.validate({name: step.args[name] for name in step.args.keys() - referring})
    unknown = [name for name in referring if not tool.signature.takes(name)]
    if misfits := [*unknown, *(set(tool.signature.required) - step.args.keys())]:
        raise InvalidArguments(f"{step} no longer fits {tool.name}, at {misfits[0]!r}.")


def _failed(step: PlanStep, kind: str, why: str) -> StepFailed:
    return StepFailed(f"{step}: {kind}: {why}", tool=step.tool, kind=kind)
