"""Kinds of error. A kind chooses counts and waits; it never says that a repeat is safe."""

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


class Fault(StrEnum):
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
# The first that matches wins.
BY_TYPE = {
    RateLimited: Fault.RATE_LIMIT,
    Transient: Fault.UNAVAILABLE,
    AuthExpired: Fault.CREDENTIALS,
    Permanent: Fault.PERMANENT,
    Interrupted: Fault.INTERRUPTED,
}
BY_STATUS = {401: Fault.CREDENTIALS, 408: Fault.TIMEOUT}


def classify(error: BaseException) -> Fault:
    for cause in client_errors.causes(error):
        for kind, fault in BY_TYPE.items():
            if isinstance(cause, kind):
                return fault
        if client_errors.is_rate_limit(cause):
            return Fault.RATE_LIMIT
        if status := client_errors.status(cause):
            return BY_STATUS.get(status, Fault.UNAVAILABLE if status >= 500 else Fault.PERMANENT)
        if client_errors.is_any(cause, client_errors.TIMEOUTS):
            return Fault.TIMEOUT
        if client_errors.is_any(cause, client_errors.CONNECTION_ERRORS):
            return Fault.UNAVAILABLE
    return Fault.UNCLASSIFIED


def retry_after(error: BaseException) -> float:
    """The seconds that the other side asked to be left alone for, or zero."""
    asked = (
        cause.retry_after if isinstance(cause, Transient) else client_errors.retry_after(cause)
        for cause in client_errors.causes(error)
    )
    return next((seconds for seconds in asked if seconds and seconds > 0), 0)
