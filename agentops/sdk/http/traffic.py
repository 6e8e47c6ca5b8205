"""Records what a block of code sends over HTTP, to prove that none of it had an effect.

An error describes only a client's last request. Before that one, the client may have followed a
redirect or tried again. So the requests are counted as they are made, through public interfaces:

- urllib, urllib3 and requests send through `http.client`, which raises Python's audit events.
- httpx raises none on a connection that it has kept, so the methods of its transports are wrapped.
- Work that is handed to another thread, program or client cannot be followed, and leaves doubt.

A proof needs the failed request to have been seen. If a library changes and is no longer seen,
its errors leave doubt.
"""

import importlib
import platform
import re
import sys
import threading
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache, wraps
from http.client import HTTPConnection
from typing import Any

from agentops.sdk.http import client_errors

REQUEST_LINE = re.compile(rb"(\S+) \S+ HTTP/1\.[01]\r\n")
# Audit events that hand work to something that is not watched.
UNWATCHED_WORK = {
    "ftplib.sendcmd",
    "os.fork",
    "os.posix_spawn",
    "os.system",
    "smtplib.send",
    "subprocess.Popen",
}
# httpx documents these as errors that come before a request is sent.
HTTPX_NOT_CONNECTED = {"httpx.ConnectError", "httpx.ConnectTimeout", "httpx.PoolTimeout"}


@dataclass(eq=False)
class Traffic:
    """What one block has sent so far."""

    # Requests that have left through http.client. Their answers are not seen.
    http_client_requests: int = 0
    http_client_tried_to_connect: bool = False
    httpx_requests: int = 0
    # For each httpx request that did nothing: its 4xx status, or its error in connecting.
    httpx_refusals: list[int | BaseException] = field(default_factory=list)
    # The hosts and ports that were looked up, other than by httpx.
    addresses: set[tuple[object, object]] = field(default_factory=set)
    # True once work has gone to a thread, program or client that is not watched.
    has_unwatched_work: bool = False
    # How many blocks, one inside the other, share this record.
    depth: int = 0

    def proves_harmless(self, error: BaseException) -> bool:
        """Return whether this error refuses the only request that could have had an effect."""
        if self.has_unwatched_work or self.httpx_requests > len(self.httpx_refusals):
            return False
        if (client_errors.status(error) or error) in self.httpx_refusals:
            # httpx was refused. That is a proof if no other client was at work.
            return not self.http_client_requests and not self.addresses
        if len(self.addresses) > 1:
            return False
        if client_errors.is_any(error, {"urllib.HTTPError", "requests.HTTPError"}):
            return self.http_client_requests == 1 and client_errors.is_4xx(error)
        return not self.http_client_requests and self._http_client_could_not_connect(error)

    def _http_client_could_not_connect(self, error: BaseException) -> bool:
        if not self.addresses:
            # It happened somewhere else, such as in another thread.
            return False
        if client_errors.is_any(error, {"urllib3.ConnectTimeoutError"}):
            # This class covers every failure to connect. It names the connection in either place.
            return any(map(_is_audited, [getattr(error, "conn", None), *error.args[:1]]))
        return self.http_client_tried_to_connect and isinstance(error, OSError)


_traffic: ContextVar[Traffic | None] = ContextVar("traffic", default=None)
_is_inside_httpx = ContextVar("is_inside_httpx", default=False)
_installing = threading.Lock()


@contextmanager
def record_traffic() -> Iterator[Traffic]:
    """Record the traffic of this thread or coroutine. An inner block shares the outer's record."""
    with _installing:
        _install_hooks()
    traffic = _traffic.get() or Traffic()
    token = _traffic.set(traffic)
    traffic.depth += 1
    try:
        yield traffic
    finally:
        traffic.depth -= 1
        _traffic.reset(token)


@cache
def _install_hooks() -> None:
    """Set up the watching, once for the process. Outside a block it records nothing."""
    sys.addaudithook(_on_audit_event)
    for owner, method in ((threading.Thread, "start"), (ThreadPoolExecutor, "submit")):
        setattr(owner, method, _wrap_thread_handover(getattr(owner, method)))
    # API clients call this for their User-Agent. Its first call runs a program, which in a block
    # would leave doubt.
    platform.platform()
    for name in ("httpx", "httpx2"):
        with suppress(ImportError):
            httpx = importlib.import_module(name)
            for transport in (httpx.HTTPTransport, httpx.MockTransport):
                transport.handle_request = _wrap_transport(transport.handle_request)
            for transport in (httpx.AsyncHTTPTransport, httpx.MockTransport):
                transport.handle_async_request = _wrap_async_transport(
                    transport.handle_async_request
                )


def _on_audit_event(event: str, args: tuple[Any, ...]) -> None:
    """Add one of Python's audit events to the traffic of the block that it happens in."""
    traffic = _traffic.get()
    if traffic is None:
        return
    if event == "http.client.send":
        line = REQUEST_LINE.match(args[1]) if isinstance(args[1], bytes) else None
        if not line:
            # These bytes are the body of a request. If none came before, we cannot tell.
            if not traffic.http_client_requests:
                traffic.has_unwatched_work = True
        elif line[1] != b"CONNECT":  # That only asks a proxy for a tunnel.
            traffic.http_client_requests += 1
    elif _is_inside_httpx.get():
        # Its sockets and threads belong to a request that is already counted.
        return
    elif event == "http.client.connect":
        traffic.http_client_tried_to_connect = True
        if not _is_audited(args[0]):
            traffic.has_unwatched_work = True
    elif event == "socket.getaddrinfo":
        traffic.addresses.add((args[0], args[1]))
    elif event == "socket.connect":
        # http.client blocks, and looks its address up first. Anything else is another client.
        if not (args[0].getblocking() and traffic.addresses):
            traffic.has_unwatched_work = True
    elif event in UNWATCHED_WORK:
        traffic.has_unwatched_work = True


def _is_audited(connection: object) -> bool:
    """Return whether a connection sends with the method that raises the audit event."""
    return getattr(type(connection), "send", None) is HTTPConnection.send


def _wrap_thread_handover(hand_over: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a method that gives work to another thread, so that using it leaves doubt."""

    @wraps(hand_over)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        traffic = _traffic.get()
        if traffic and not _is_inside_httpx.get():
            traffic.has_unwatched_work = True
        return hand_over(*args, **kwargs)

    return wrapper


def _wrap_transport(handle: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(handle)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        with _count_httpx_request() as note_response:
            return note_response(handle(*args, **kwargs))

    return wrapper


def _wrap_async_transport(handle: Callable[..., Awaitable[Any]]) -> Callable[..., Awaitable[Any]]:
    @wraps(handle)
    async def wrapper(*args: Any, **kwargs: Any) -> Any:
        with _count_httpx_request() as note_response:
            return note_response(await handle(*args, **kwargs))

    return wrapper


@contextmanager
def _count_httpx_request() -> Iterator[Callable[[Any], Any]]:
    """Count one request of httpx, and give a function that notes and returns its response."""
    # Outside a block, the record is thrown away.
    traffic = _traffic.get() or Traffic()

    def note_response(response: Any) -> Any:
        if client_errors.is_4xx(response):
            traffic.httpx_refusals.append(response.status_code)
        return response

    traffic.httpx_requests += 1
    token = _is_inside_httpx.set(True)
    try:
        yield note_response
    except Exception as error:
        if client_errors.is_any(error, HTTPX_NOT_CONNECTED):
            traffic.httpx_refusals.append(error)
        raise
    finally:
        _is_inside_httpx.reset(token)
