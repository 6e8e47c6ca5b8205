"""Kinds of error. A kind chooses counts and waits; it never says that a repeat is safe."""

from enum import StrEnum

from agentops.sdk import http
from agentops.sdk.errors import AuthExpired, Interrupted, Permanent, RateLimited, Transient
from agentops.sdk.retry import Retry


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
    for cause in http.causes(error):
        for kind, fault in BY_TYPE.items():
            if isinstance(cause, kind):
                return fault
        if http.is_rate_limit(cause):
            return Fault.RATE_LIMIT
        if status := http.status(cause):
            return BY_STATUS.get(status, Fault.UNAVAILABLE if status >= 500 else Fault.PERMANENT)
        if http.is_any(cause, http.TIMEOUTS):
            return Fault.TIMEOUT
        if http.is_any(cause, http.CONNECTION_ERRORS):
            return Fault.UNAVAILABLE
    return Fault.UNCLASSIFIED


def retry_after(error: BaseException) -> float:
    """The seconds that the other side asked to be left alone for, or zero."""
    asked = (
        cause.retry_after if isinstance(cause, Transient) else http.retry_after(cause)
        for cause in http.causes(error)
    )
    return next((seconds for seconds in asked if seconds and seconds > 0), 0)
