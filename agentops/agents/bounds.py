"""What stops an agent: its budgets, a loop, and reviewers who keep saying no."""

from collections import Counter
from dataclasses import dataclass, field
from decimal import Decimal

from agentops.sdk.errors import Expired, LoopDetected, SentBack, StepFailed, Stopped
from agentops.sdk.replies import Usage

# Of one tool, with no call of it allowed in between.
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

    def take_a_step(self) -> None:
        """Before a tool's call too: the model would never hear what came of it."""
        budget, usage = self.budget, self.usage
        if self.steps >= budget.steps:
            raise stop("StepBudget", f"its budget of {budget.steps:,} steps is spent")
        if budget.tokens and not self.is_metered:
            raise stop("TokenBudget", "it has a token budget, and its model reports no usage")
        if budget.tokens and usage.tokens >= budget.tokens:
            raise stop("TokenBudget", f"its budget of {budget.tokens:,} tokens is spent")
        if budget.cost and usage.unpriced:
            raise stop("CostBudget", "it has a cost budget, and its model has no entry in prices=")
        if budget.cost and usage.cost >= budget.cost:
            raise stop("CostBudget", f"its budget of {budget.cost} USD is spent")
        self.steps += 1


class Repeats:
    """Keeps a stubborn model from going round in circles, and from wearing reviewers down."""

    def __init__(self) -> None:
        self._refused: dict[str, StepFailed] = {}
        self._in_a_row: Counter[str] = Counter()
        self._warned_in: int | None = None

    def earlier_refusal(self, fingerprint: str) -> StepFailed | None:
        return self._refused.get(fingerprint)

    def hear(self, tool: str, fingerprint: str, error: Exception | None, turn: int) -> None:
        if isinstance(error, LoopDetected):
            self.warn(error, turn)
        elif isinstance(error, SentBack | Expired):
            self._refused[fingerprint] = error
            self._in_a_row[tool] += 1
            if self._in_a_row[tool] >= MAX_REFUSALS_IN_A_ROW:
                why = f"{MAX_REFUSALS_IN_A_ROW} calls of {tool} in a row were not approved"
                raise stop("Refused", why, error)
        elif error is None:
            del self._in_a_row[tool]
            # "Look at the order first" is met by the same call after another.
            self._refused = {k: e for k, e in self._refused.items() if not isinstance(e, SentBack)}

    def hear_from_a_person(self) -> None:
        self._refused.clear()

    def warn(self, cause: StepFailed, turn: int) -> None:
        """Stops the agent if it has been warned before."""
        if self._warned_in in (None, turn):
            self._warned_in = turn
        elif isinstance(cause, LoopDetected):
            raise stop("Loop", f"it kept repeating its call of {cause.tool}", cause)
        else:
            raise stop("Refused", f"it kept proposing a refused call of {cause.tool}", cause)


def stop(kind: str, why: str, cause: StepFailed | None = None) -> Stopped:
    position = cause.position if cause else None
    return Stopped(f"{kind}: the agent was stopped, because {why}.", kind=kind, position=position)
