import random
from dataclasses import dataclass

from agentops.sdk.durations import Duration, seconds
from agentops.sdk.errors import DefinitionError

MAX_ATTEMPTS = 100
# Backoff stops growing here, so that a long outage is noticed soon after it ends.
MAX_BACKOFF_SECONDS = 3600


@dataclass(frozen=True)
class Retry:
    """How often a step is tried. `attempts` counts the first try."""

    attempts: int = 3
    delay: Duration = 1.0
    backoff: float = 2.0
    jitter: float = 0.1

    def __post_init__(self) -> None:
        seconds(self.delay, "Retry delay")
        for option, low, high in (
            ("attempts", 1, MAX_ATTEMPTS),
            ("backoff", 1, 100),
            ("jitter", 0, 1),
        ):
            value = getattr(self, option)
            if not isinstance(value, int | float) or not low <= value <= high:
                raise DefinitionError(f"Retry {option} must be {low} to {high}; got {value!r}.")

    def pause_after(self, attempt: int) -> float:
        """Seconds to wait once this attempt, counted from 1, has failed."""
        delay = seconds(self.delay, "Retry delay")
        grown = min(delay * self.backoff ** (attempt - 1), max(delay, MAX_BACKOFF_SECONDS))
        return grown * (1 + random.uniform(0, self.jitter))
