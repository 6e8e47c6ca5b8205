"""Stops an agent that has spent a budget, is in a loop, or keeps proposing what people refuse."""

from collections import defaultdict
from dataclasses import dataclass, field
from decimal import Decimal
from enum import StrEnum

from agentops.sdk.errors import Expired, LoopDetected, SentBack, StepFailed, Stopped
from agentops.sdk.replies import Usage
from agentops.tasks.errors import ErrorText

# The turns in which calls of one tool were blocked, with none of its calls succeeding in between.
MAX_BLOCKED_TURNS_IN_A_ROW = 3


class StopKind(StrEnum):
    """Why an agent was stopped. A workflow reads the value as `Stopped.kind`."""

    STEP_BUDGET = "StepBudget"
    TOKEN_BUDGET = "TokenBudget"
    COST_BUDGET = "CostBudget"
    LOOP = "Loop"
    REFUSED = "Refused"


def stop_error(kind: StopKind, reason: str, position: int | None = None) -> Stopped:
    """Return the error that stops an agent. A rerun of the task starts at `position`."""
    message = ErrorText.AGENT_STOPPED(kind=kind.value, why=reason)
    return Stopped(message, kind=kind.value, position=position)


@dataclass(frozen=True)
class Price:
    """What a model costs, in US dollars for a million tokens."""

    input: Decimal
    output: Decimal


@dataclass(frozen=True)
class Budget:
    """The most that one run of an agent may spend. The cost is in US dollars."""

    steps: int
    tokens: int | None
    cost: Decimal | None


@dataclass
class Spending:
    """What one run of an agent has spent so far."""

    budget: Budget
    steps: int = 0
    usage: Usage = field(default_factory=Usage)
    every_reply_had_usage: bool = True

    def add(self, usage: Usage) -> None:
        """Count the tokens and the cost of one reply."""
        self.usage += usage
        if usage.tokens <= 0:
            self.every_reply_had_usage = False

    def budget_error(self) -> Stopped | None:
        """Return the error that stops the agent, if a budget is spent or cannot be measured."""
        budget, usage = self.budget, self.usage
        if self.steps >= budget.steps:
            reason = ErrorText.AGENT_STEPS_SPENT(budget=f"{budget.steps:,}")
            return stop_error(StopKind.STEP_BUDGET, reason)
        if budget.tokens and not self.every_reply_had_usage:
            reason = ErrorText.AGENT_TOKENS_UNKNOWN()
            return stop_error(StopKind.TOKEN_BUDGET, reason)
        if budget.tokens and usage.tokens >= budget.tokens:
            reason = ErrorText.AGENT_TOKENS_SPENT(budget=f"{budget.tokens:,}")
            return stop_error(StopKind.TOKEN_BUDGET, reason)
        if budget.cost and not self.every_reply_had_usage:
            reason = ErrorText.AGENT_COST_UNKNOWN()
            return stop_error(StopKind.COST_BUDGET, reason)
        if budget.cost and usage.unpriced:
            reason = ErrorText.AGENT_PRICE_UNKNOWN()
            return stop_error(StopKind.COST_BUDGET, reason)
        if budget.cost and usage.cost >= budget.cost:
            return stop_error(StopKind.COST_BUDGET, ErrorText.AGENT_MONEY_SPENT(budget=budget.cost))
        return None


class RepeatGuard:
    """Keeps a model from repeating itself, and from asking people until they give in.

    It remembers the calls that were sent back or that expired. In its methods, `turn` is the
    position of the step that asked the model.
    """

    def __init__(self) -> None:
        self._blocked_by_fingerprint: dict[str, StepFailed] = {}
        self._blocked_turns_by_tool: defaultdict[str, set[int]] = defaultdict(set)
        self._turn_of_first_warning: dict[StopKind, int] = {}

    def earlier_block(self, fingerprint: str) -> StepFailed | None:
        """Return the error with which this same call was sent back or expired, if it was."""
        return self._blocked_by_fingerprint.get(fingerprint)

    def record(self, tool: str, fingerprint: str, error: Exception | None, turn: int) -> None:
        """Note the outcome of a call. Raises Stopped if the agent has to stop."""
        if isinstance(error, LoopDetected):
            self.warn_or_stop(error, turn)
        elif isinstance(error, SentBack | Expired):
            self._record_block(tool, fingerprint, error, turn)
        elif error is None:
            self._blocked_turns_by_tool.pop(tool, None)
            # A reviewer may have written "Look at the order first". So after another call has
            # succeeded, a call that was sent back may be proposed again.
            self._blocked_by_fingerprint = {
                blocked: cause
                for blocked, cause in self._blocked_by_fingerprint.items()
                if not isinstance(cause, SentBack)
            }

    def forget_blocked_calls(self) -> None:
        """Let the model propose any call again, because a person has answered its question."""
        self._blocked_by_fingerprint.clear()

    def warn_or_stop(self, cause: StepFailed, turn: int) -> None:
        """Note that the model gets a warning. Raises Stopped if it had one in an earlier turn."""
        if isinstance(cause, LoopDetected):
            kind, behaviour = StopKind.LOOP, ErrorText.AGENT_KEPT_REPEATING
        else:
            kind, behaviour = StopKind.REFUSED, ErrorText.AGENT_KEPT_PROPOSING
        if self._turn_of_first_warning.setdefault(kind, turn) != turn:
            raise stop_error(kind, behaviour(tool=cause.tool), turn)

    def _record_block(self, tool: str, fingerprint: str, error: StepFailed, turn: int) -> None:
        # An expiry is remembered for longer, so a send-back must not replace it. A stored
        # conversation may have both for one fingerprint.
        if not isinstance(self.earlier_block(fingerprint), Expired):
            self._blocked_by_fingerprint[fingerprint] = error
        turns = self._blocked_turns_by_tool[tool]
        turns.add(turn)
        if len(turns) >= MAX_BLOCKED_TURNS_IN_A_ROW:
            reason = ErrorText.AGENT_KEPT_BEING_REFUSED(tool=tool, count=len(turns))
            raise stop_error(StopKind.REFUSED, reason, turn)
