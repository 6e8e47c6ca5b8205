"""How often a failed step is tried again, and how long it waits in between.

1. `classify` gives the error its `Fault`, which is its kind.
2. `DEFAULT_RETRY` has the `Retry` for that kind. A tool or a `with` block may give its own.
3. `Retry.pause_after` gives the wait. `retry_after` gives the one that the other side asks for.

agentops/engine/retries.py puts these together. A fault only chooses counts and waits. It never
says that a repeat is safe.
"""

import random
from dataclasses import dataclass
from enum import StrEnum

from agentops.sdk.durations import Duration, seconds
from agentops.sdk.errors import (
    AuthExpired,
    DefinitionError,
    Interrupted,
    Permanent,
    RateLimited,
    Transient,
)
from agentops.sdk.http import client_errors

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
        _require_between("attempts", self.attempts, 1, MAX_ATTEMPTS)
        _require_between("backoff", self.backoff, 1, 100)
        _require_between("jitter", self.jitter, 0, 1)

    def pause_after(self, attempt: int) -> float:
        """Return the seconds to wait once this attempt, counted from 1, has failed."""
        delay = seconds(self.delay, "Retry delay")
        grown = min(delay * self.backoff ** (attempt - 1), max(delay, MAX_BACKOFF_SECONDS))
        return grown * (1 + random.uniform(0, self.jitter))


def _require_between(option: str, value: float, low: int, high: int) -> None:
    if not isinstance(value, int | float) or not low <= value <= high:
        raise DefinitionError(f"Retry {option} must be {low} to {high}; got {value!r}.")


class Fault(StrEnum):
    """A kind of error."""

    RATE_LIMIT = "rate_limit"
    TIMEOUT = "timeout"
    UNAVAILABLE = "unavailable"
    INTERRUPTED = "interrupted"
    CREDENTIALS = "credentials"
    PERMANENT = "permanent"
    UNCLASSIFIED = "unclassified"


DEFAULT_RETRY = {
    Fault.RATE_LIMIT: Retry(attempts=6, jitter=0),
    Fault.TIMEOUT: Retry(attempts=4, jitter=0),
    # An outage hits many tasks at once, and they should not all come back at once.
    Fault.UNAVAILABLE: Retry(attempts=4, jitter=0.5),
    Fault.INTERRUPTED: Retry(attempts=4, jitter=0.5),
    Fault.CREDENTIALS: Retry(attempts=2, delay=0),
    Fault.PERMANENT: Retry(attempts=1),
    Fault.UNCLASSIFIED: Retry(attempts=2, jitter=0),
}
# The first class that matches wins, so a subclass comes before its base.
FAULT_BY_CLASS = {
    RateLimited: Fault.RATE_LIMIT,
    Transient: Fault.UNAVAILABLE,
    AuthExpired: Fault.CREDENTIALS,
    Permanent: Fault.PERMANENT,
    Interrupted: Fault.INTERRUPTED,
}
FAULT_BY_STATUS = {401: Fault.CREDENTIALS, 408: Fault.TIMEOUT}


def classify(error: BaseException) -> Fault:
    """Return the kind of an error, from the first of its causes that is of a known kind."""
    for cause in client_errors.causes(error):
        for cls, fault in FAULT_BY_CLASS.items():
            if isinstance(cause, cls):
                return fault
        if client_errors.is_rate_limit(cause):
            return Fault.RATE_LIMIT
        if status := client_errors.status(cause):
            return FAULT_BY_STATUS.get(
                status, Fault.UNAVAILABLE if status >= 500 else Fault.PERMANENT
            )
        if client_errors.is_any(cause, client_errors.TIMEOUTS):
            return Fault.TIMEOUT
        if client_errors.is_any(cause, client_errors.CONNECTION_ERRORS):
            return Fault.UNAVAILABLE
    return Fault.UNCLASSIFIED


def retry_after(error: BaseException) -> float:
    """Return the seconds that the other side has asked us to wait, or zero."""
    for cause in client_errors.causes(error):
        asked = (
            cause.retry_after if isinstance(cause, Transient) else client_errors.retry_after(cause)
        )
        if asked and asked > 0:
            return asked
    return 0
