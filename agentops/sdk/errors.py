"""The SDK's exceptions, and the functions that write error messages.

- A tool raises a `Refusal` to say that nothing happened. Any other error may have had an effect.
- A workflow catches `StepFailed` and its subclasses.
- `InvalidArguments`, `Unstorable` and `DefinitionError` name a mistake in a value or in an app.

The name of a class is stored as the kind of a step's error, so it must not change.
"""

from collections.abc import Iterable
from datetime import timedelta
from difflib import get_close_matches

from agentops.sdk.http.url_masking import mask_urls

MAX_ERROR_CHARS = 2000


class Refusal(Exception):
    """Raised by a tool on purpose, to say that nothing happened."""


class Transient(Refusal):
    """It did not happen; try again, but no sooner than `retry_after` if that is given."""

    # This default is for a subclass that does not call this __init__.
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
    """Stands for the answer of a tool that gave none in time. The engine makes it."""


class Interrupted(Exception):
    """Stands for the answer of a tool whose worker went silent. The engine makes it."""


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


class FileUnavailable(LookupError):
    """A file cannot be read: it is unknown, belongs to another team, or is no longer stored."""


class DefinitionError(ValueError):
    """A tool or workflow is declared wrongly."""


def suggest(name: str, known: Iterable[str]) -> str:
    """Return a hint for a name that is not known, such as "Did you mean 'pay'?"."""
    names = sorted(known)
    if nearest := get_close_matches(name, names, n=1):
        return f"Did you mean {nearest[0]!r}?"
    return f"Expected one of: {', '.join(names[:20])}." if names else "There are none."


def require_known(owner: str, what: str, name: str, known: Iterable[str]) -> None:
    """Raise DefinitionError unless the name is known. `what` is a word such as "option"."""
    if name not in known:
        raise DefinitionError(f"{owner}: unknown {what} {name!r}. {suggest(str(name), known)}")


def describe_error(error: BaseException) -> str:
    """Return an error's class and message, as they are stored and shown."""
    name, message = type(error).__name__, message_of(error)
    text = f"{name}: {message}" if message else name
    return text[:MAX_ERROR_CHARS]


def message_of(error: BaseException) -> str:
    """Return an error's message with its URLs masked. Use it, not `str`, on an app's errors."""
    try:
        message = str(error)
    except Exception:  # The app's own __str__ may raise anything.
        return ""
    return mask_urls(message)


def why_invalid(error: Exception) -> str:
    """Return the message for an error from validating arguments.

    It may be of any class, because the app's own validators may raise anything.
    """
    return str(error) if isinstance(error, InvalidArguments) else describe_error(error)
