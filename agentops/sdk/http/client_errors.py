"""Reads the errors of httpx, requests, urllib, urllib3 and aiohttp, without importing them."""

import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC
from email.utils import parsedate_to_datetime
from typing import Any

MAX_CAUSES = 10
# A reset time above this is a Unix time. One below it is a number of seconds.
MIN_UNIX_TIME = 1_000_000_000

TIMEOUTS = {
    "builtins.TimeoutError",
    "httpx.TimeoutException",
    "requests.Timeout",
    "urllib3.ReadTimeoutError",
}
CONNECTION_ERRORS = {
    "aiohttp.ClientConnectionError",
    "aiohttp.ClientPayloadError",
    "builtins.ConnectionError",
    "socket.gaierror",
    "http.IncompleteRead",
    "httpx.NetworkError",
    "httpx.RemoteProtocolError",
    "requests.ChunkedEncodingError",
    "requests.ConnectionError",
    "urllib3.NewConnectionError",
    "urllib3.ProtocolError",
}


def causes(error: Any) -> Iterator[BaseException]:
    """Yield the error, and those that it wraps. `__context__` is left out: it may be unrelated."""
    for _ in range(MAX_CAUSES):
        yield error
        wrapped = (error.__cause__, _attribute(error, "reason"), *error.args[:1])
        error = next((inner for inner in wrapped if isinstance(inner, BaseException)), None)
        if error is None:
            return


def is_any(error: BaseException, names: set[str]) -> bool:
    """Return whether the error is an instance of one of these classes, named as "package.Class"."""
    for cls in type(error).__mro__:
        # httpx2, which the providers' clients bring along, has the classes of httpx.
        package = cls.__module__.partition(".")[0].replace("httpx2", "httpx")
        if f"{package}.{cls.__name__}" in names:
            return True
    return False


def status(error: object) -> int | None:
    """Return the status of a response, or of the one in an error, if it is a 4xx or a 5xx."""
    response = _response(error)
    code = _attribute(response, "status_code") or _attribute(response, "status")
    return code if isinstance(code, int) and 400 <= code < 600 else None


def is_4xx(error: object) -> bool:
    return status(error) in range(400, 500)


def is_rate_limit(error: BaseException) -> bool:
    """Return whether it is a 429, or a 403 that asks the client to wait, as GitHub's does."""
    if status(error) == 403:
        return retry_after(error) is not None or _is_quota_spent(error)
    return status(error) == 429


def retry_after(error: BaseException) -> float | None:
    """Return the seconds that the response's headers ask the client to wait, if they say."""
    with suppress(ValueError):
        return float(_header(error, "retry-after-ms")) / 1000
    with suppress(ValueError):
        return float(_header(error, "retry-after"))
    with suppress(ValueError, OverflowError):
        moment = parsedate_to_datetime(_header(error, "retry-after"))
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() - time.time()
    # Every response has the reset time. It is a time to wait for only when no request is left.
    if _is_quota_spent(error):
        with suppress(ValueError):
            reset = float(_header(error, "x-ratelimit-reset"))
            return reset - time.time() if reset > MIN_UNIX_TIME else reset
    return None


def _response(error: object) -> Any:
    """Return the response in an error. The errors of urllib and aiohttp are their own response."""
    found = _attribute(error, "response")
    # A response of requests is false if its status is an error.
    return error if found is None else found


def _is_quota_spent(error: BaseException) -> bool:
    return _header(error, "x-ratelimit-remaining") == "0"


def _header(error: BaseException, name: str) -> str:
    """Return the value of a response's header, or "". Give its name in lower case."""
    with suppress(AttributeError, TypeError):
        for key, value in _attribute(_response(error), "headers").items():
            if key.lower() == name:
                return str(value)
    return ""


def _attribute(thing: object, name: str) -> Any:
    # A property of someone else's error may raise anything.
    with suppress(Exception):
        return getattr(thing, name)
    return None
