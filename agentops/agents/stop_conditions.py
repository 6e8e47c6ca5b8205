"""What stops an agent: its budgets, a loop, and reviewers who keep saying no."""

from collections import defaultdict
from dataclasses import dataclass, field
from decimal import Decimal

from agentops.sdk.errors import Expired, LoopDetected, SentBack, StepFailed, Stopped
from agentops.sdk.replies import Usage

# Turns in which one tool was refused, with no call of it allowed in between.
MAX_REFUSALS_IN_A_ROW = 3


@dataclass(frozen=True)
class Budget:
    steps: int
    tokens: int | None
    cost: Decimal | None


@dataclass
class Spending:
    budget: Budget
    steps: int = 0
    usage: Usage = field(default_factory=Usage)
    is_metered: bool = True

    def add(self, usage: Usage) -> None:
        self.usage += usage
        self.is_metered &= usage.tokens > 0

    def objection(self) -> Stopped | None:
        """Why no further step may be taken."""
        budget, usage = self.budget, self.usage
        if self.steps >= budget.steps:
            return stop("StepBudget", f"its budget of {budget.steps:,} steps is spent")
        if budget.tokens and not self.is_metered:
            return stop("TokenBudget", "it has a token budget, and its model reports no usage")
        if budget.tokens and usage.tokens >= budget.tokens:
            return stop("TokenBudget", f"its budget of {budget.tokens:,} tokens is spent")
        if budget.cost and usage.unpriced:
            return stop("CostBudget", "it has a cost budget, and its model has no entry in prices=")
        if budget.cost and usage.cost >= budget.cost:
            return stop("CostBudget", f"its budget of {budget.cost} USD is spent")
        return None


class Repeats:
    """Keeps a stubborn model from going round in circles, and from wearing people down.

    A turn is the position of the step that asked the model.
    """

    def __init__(self) -> None:
        self._refused: dict[str, StepFailed] = {}
        self._refused_in: defaultdict[str, set[int]] = defaultdict(set)
        self._warned_in: dict[str, int] = {}

    def earlier_refusal(self, fingerprint: str) -> StepFailed | None:
        return self._refused.get(fingerprint)

    def hear(self, tool: str, fingerprint: str, error: Exception | None, turn: int) -> None:
        if isinstance(error, LoopDetected):
            self.warn(error, turn)
        elif isinstance(error, SentBack | Expired):
            self._refused[fingerprint] = error
            self._refused_in[tool].add(turn)
            if len(self._refused_in[tool]) >= MAX_REFUSALS_IN_A_ROW:
                why = f"{tool} was refused or unanswered in {MAX_REFUSALS_IN_A_ROW} turns in a row"
                raise stop("Refused", why, turn)
        elif error is None:
            self._refused_in.pop(tool, None)
            # "Look at the order first" is met by the same call after another.
            self._refused = {k: e for k, e in self._refused.items() if not isinstance(e, SentBack)}

    def hear_from_a_person(self) -> None:
        self._refused.clear()

    def warn(self, cause: StepFailed, turn: int) -> None:
        """Stops the agent if it has been warned of the same before."""
        kind = "Loop" if isinstance(cause, LoopDetected) else "Refused"
        if self._warned_in.setdefault(kind, turn) != turn:
            did = "repeating its call" if kind == "Loop" else "proposing a refused call"
            raise stop(kind, f"it kept {did} of {cause.tool}", turn)


def stop(kind: str, why: str, position: int | None = None) -> Stopped:
    """A second run of the task starts at the position."""
    return Stopped(f"{kind}: the agent was stopped, because {why}.", kind=kind, position=position)
