"""A call of a tool, and what follows when a step of it fails.

After the tool come its fallbacks, then its last good result, then an operator. Each is a step.
"""

from copy import deepcopy
from dataclasses import dataclass
from typing import Any

from agentops.engine import escalations, finishing, last_good, steps, unique
from agentops.engine.turn import Turn
from agentops.guards import breakers
from agentops.sdk.run import Blocks
from agentops.sdk.tools import Tool
from agentops.sdk.values import Json
from agentops.tasks.models import LastGood, Step, StepKind


@dataclass
class Call:
    turn: Turn
    tool: Tool[..., Any]
    steps: list[Step]
    blocks: Blocks

    @property
    def input(self) -> dict[str, Json]:
        """The called tool's arguments. An edit of any step of the call holds for those after it."""
        return self.tool.signature.taken_from(self.steps[-1 if self.steps[-1].edits else 0].input)

    def has_a_way_round(self) -> bool:
        closed = [tool for tool in self._untried() if not breakers.is_open(tool)]
        return bool(self.blocks.optional or closed or self._last_good())

    def conclude(self) -> Step:
        """Returns the step that has the call's outcome, or parks the task on the way."""
        while True:
            self._finish(self.steps[-1])
            if not self._go_on(self.steps[-1]):
                break
        if any(tool.unique for tool in (self.tool, *self.tool.fallbacks)):
            with self.turn.lease.holding():
                unique.settle(self.steps)
        if self.tool.last_good and self.steps[-1].tries and not self.steps[-1].error:
            last_good.keep(self.turn.task, self.tool, self.steps[-1])
        return self.steps[-1]

    def _finish(self, step: Step) -> None:
        if step.is_finished:
            return
        self.turn.share_the_worker()
        if step.kind == StepKind.ESCALATION:
            escalations.escalate(self.turn, self.steps)
        else:
            # The call's own before the registry's: an agent's are tied to its conversation.
            own = {tool.name: tool for tool in (self.tool, *self.tool.fallbacks)}
            finishing.finish(self, own.get(step.tool) or self.turn.tool(step.tool))

    def _go_on(self, last: Step) -> bool:
        """Adds the next thing to try, if there is one."""
        if last.succeeded or steps.was_refused(last):
            return False
        if last.kind == StepKind.ESCALATION:
            return last.output == "retry" and self._try(StepKind.RETRY, self.tool)
        # A precondition that does not hold is no reason to get the same done another way.
        if last.error_kind != steps.CHECK_FAILED:
            if untried := self._untried():
                return self._try(StepKind.FALLBACK, untried[0])
            if found := self._last_good():
                last_good.use(self.turn, self._add(StepKind.LAST_GOOD), found)
                return True
        if self.blocks.escalating:
            self._add(StepKind.ESCALATION)
        return self.blocks.escalating

    def _last_good(self) -> LastGood | None:
        return last_good.find(self.turn.task, self.tool, self.input)

    def _untried(self) -> list[Tool[..., Any]]:
        start = max(n for n, step in enumerate(self.steps) if n == 0 or step.kind == StepKind.RETRY)
        tried = {step.tool for step in self.steps[start:]}
        return [tool for tool in self.tool.fallbacks if tool.name not in tried]

    def _try(self, kind: StepKind, tool: Tool[..., Any]) -> bool:
        with self.turn.fitting(f"The arguments of {self.steps[0]} do not fit {tool.name}"):
            input = tool.signature.input(deepcopy(self.input))
        step = self._add(kind)
        step.tool = tool.name
        steps.aim(step, tool, input)
        if step.undoes_id:
            step.summary, step.amount = self.steps[0].summary, self.steps[0].amount
        return True

    def _add(self, kind: StepKind) -> Step:
        same = ("tool", "effect", "amount", "summary", "reasoning", "confidence", "undoes_id")
        fields = {name: getattr(self.steps[0], name) for name in (*same, "label")}
        last = self.steps[-1]
        fields |= {"input": self.input, "edits": last.edits, "makers": last.makers}
        if last.edits:
            fields |= {"summary": self.tool.sentence(self.input), "amount": last.amount}
        self.steps.append(self.turn.add_step(kind=kind, **fields))
        return self.steps[-1]
