"""The errors that tools raise, that workflows catch, and that name a mistake in an app."""

from collections.abc import Iterable
from datetime import timedelta
from difflib import get_close_matches

from agentops.sdk.http.url_masking import mask_urls

MAX_ERROR_CHARS = 2000


class Refusal(Exception):
    """Raised by a tool on purpose, to say that nothing happened."""


class Transient(Refusal):
    """It did not happen; try again, but no sooner than `retry_after` if that is given."""

    # Also for a subclass that does not call this __init__.
    retry_after: float | None = None

    def __init__(self, *args: object, retry_after: float | timedelta | None = None) -> None:
        super().__init__(*args)
        if isinstance(retry_after, timedelta):
            retry_after = retry_after.total_seconds()
        self.retry_after = None if retry_after is None else float(retry_after)


class RateLimited(Transient):
    """It did not happen, because there were too many requests; try again later."""


class AuthExpired(Refusal):
    """It did not happen, because the tool's credentials are no longer accepted."""


class Permanent(Refusal):
    """It did not happen; do not try again."""


class NotDone(Exception):
    """Raised by `verify`: the call did not happen, and no longer can."""


class Timeout(TimeoutError):
    """The engine's answer for a tool that gave none in time."""


class Interrupted(Exception):
    """The engine's answer for a tool whose worker went silent."""


class StepFailed(Exception):
    """A call ended without its effect. `kind` names the cause, such as "Permanent"."""

    def __init__(
        self,
        message: str,
        *,
        tool: str = "",
        kind: str = "",
        position: int | None = None,
        comment: str = "",
    ) -> None:
        super().__init__(message)
        self.tool = tool
        self.kind = kind
        self.position = position
        # What the reviewer wrote, if one refused the call.
        self.comment = comment


class Rejected(StepFailed):
    """A reviewer refused the call, or someone recalled it."""


class SentBack(StepFailed):
    """A reviewer asked for another call in place of this one."""


class Expired(StepFailed):
    """A wait, or the time for an approval, ran out."""


class Denied(StepFailed):
    """The gate refused the call without asking anyone."""


class LoopDetected(StepFailed):
    """The call would repeat earlier ones, so it was not made."""


class Stopped(StepFailed):
    """An agent went no further, and `kind` says why. Uncaught, it undoes nothing."""


class InvalidArguments(ValueError):
    """The arguments do not fit the signature of the tool or workflow."""


class Unstorable(ValueError):
    """A value cannot be written to a checkpoint and read back."""


class DefinitionError(ValueError):
    """A tool or workflow is declared wrongly."""


def suggest(name: str, known: Iterable[str]) -> str:
    """The end of an error message about a name that is not among the known ones."""
    names = sorted(known)
    if nearest := get_close_matches(name, names, n=1):
        return f"Did you mean {nearest[0]!r}?"
    return f"Expected one of: {', '.join(names[:20])}." if names else "There are none."


def require_known(owner: str, what: str, name: str, known: Iterable[str]) -> None:
    if name not in known:
        raise DefinitionError(f"{owner}: unknown {what} {name!r}. {suggest(str(name), known)}")


def describe_error(error: BaseException) -> str:
    """An error's class and message, as they are stored and shown."""
    return ": ".join(filter(None, [type(error).__name__, message_of(error)]))[:MAX_ERROR_CHARS]


def message_of(error: BaseException) -> str:
    """An error's message, with its URLs masked. Use it in place of `str` for an app's errors."""
    try:
        message = str(error)
    except Exception:  # The app's own __str__.
        return ""
    return mask_urls(message)


def why_invalid(error: Exception) -> str:
    """For what validating arguments has raised. The app's own validators may raise anything."""
    return str(error) if isinstance(error, InvalidArguments) else describe_error(error)
