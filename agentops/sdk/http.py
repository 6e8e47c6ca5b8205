"""Reads the errors of httpx, requests and urllib, without importing any of them."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from traceback import walk_tb
from typing import Any

from agentops.sdk.errors import AuthExpired, Permanent, RateLimited, Refusal, Transient

MAX_CAUSES = 10

TIMEOUTS = {"builtins.TimeoutError", "httpx.TimeoutException", "requests.Timeout"}
CONNECTION_ERRORS = {
    "builtins.ConnectionError",
    "socket.gaierror",
    "http.IncompleteRead",
    "httpx.NetworkError",
    "httpx.RemoteProtocolError",
    "requests.ChunkedEncodingError",
    "requests.ConnectionError",
}
# No connection was made, so no byte of the request has left.
NEVER_SENT = {
    "builtins.ConnectionRefusedError",
    "socket.gaierror",
    "httpx.ConnectError",
    "httpx.ConnectTimeout",
    "httpx.PoolTimeout",
    "requests.ConnectTimeout",
    "urllib3.NewConnectionError",
}


@contextmanager
def single_request() -> Iterator[None]:
    """Around a tool's one HTTP call: a refused connection or a 4xx says that nothing happened."""
    try:
        yield
    except Refusal:
        raise
    except Exception as error:
        if not _follows_a_redirect(error) and (refusal := _refusal(error)):
            raise refusal from error
        raise


def causes(error: Any) -> Iterator[BaseException]:
    """The error, and those that it wraps. `__context__` is left out: it may be unrelated."""
    for _ in range(MAX_CAUSES):
        yield error
        wrapped = (error.__cause__, _attribute(error, "reason"), *error.args[:1])
        error = next((each for each in wrapped if isinstance(each, BaseException)), None)
        if error is None:
            return


def is_any(error: BaseException, names: set[str]) -> bool:
    """Each name is a package and a class in it."""
    classes = type(error).__mro__
    # httpx2, which the providers' clients bring along, has the classes of httpx.
    packages = (cls.__module__.partition(".")[0].replace("httpx2", "httpx") for cls in classes)
    return any(f"{p}.{cls.__name__}" in names for p, cls in zip(packages, classes, strict=True))


def status(error: BaseException) -> int | None:
    """The status of the answer that the error reports, if that is a 4xx or a 5xx."""
    response = _response(error)
    code = _attribute(response, "status_code") or _attribute(response, "status")
    return code if isinstance(code, int) and 400 <= code < 600 else None


def retry_after(error: BaseException) -> float | None:
    with suppress(AttributeError, KeyError, TypeError, ValueError):
        header = _response(error).headers["Retry-After"]
        with suppress(ValueError):
            return float(header)
        moment = parsedate_to_datetime(header)
        return (moment.replace(tzinfo=moment.tzinfo or UTC) - datetime.now(UTC)).total_seconds()
    return None


def _follows_a_redirect(error: BaseException) -> bool:
    """The error is then about a second request, and the first may have worked."""
    for cause in causes(error):
        if _attribute(_response(cause), "history"):
            return True
        # Without an answer, only the stack shows it: that of urllib, requests or httpx.
        for frame, _ in walk_tb(cause.__traceback__):
            name = frame.f_code.co_name
            if name in ("http_error_302", "resolve_redirects"):
                return True
            if name == "_send_handling_redirects" and frame.f_locals.get("history"):
                return True
    return False


def _refusal(error: BaseException) -> Refusal | None:
    for cause in causes(error):
        if is_any(cause, NEVER_SENT):
            return Transient(f"no connection: {error}")
        if code := status(cause):
            if code >= 500:
                return None
            if code == 429:
                return RateLimited(str(error), retry_after=retry_after(cause))
            return {401: AuthExpired, 408: Transient}.get(code, Permanent)(str(error))
    return None


def _response(error: BaseException) -> Any:
    # urllib's error is its own response, and a response of requests is false if it is an error.
    response = _attribute(error, "response")
    return error if response is None else response


def _attribute(thing: object, name: str) -> Any:
    # A property of someone else's error may raise anything.
    with suppress(Exception):
        return getattr(thing, name)
    return None
