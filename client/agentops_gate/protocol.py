"""Decides which requests to send for one call. It does no input or output itself.

1. The call is proposed. If it may run at once, the response already has its go-ahead.
2. While the call waits, the server is polled. Once it is ready, it is proposed again under the
   same key, which claims the go-ahead.
3. The tool runs, and its result or error is reported.
4. A call that is over without having run here returns its stored result, or raises Refused.

Each function is a generator, called a `Flow`, so that sync and async code can share it. It yields
an instruction: `Send`, `Sleep` or `Execute`. `transport` carries that out, and sends back the
result or throws in the error.
"""

import hashlib
import json
import logging
import time
from asyncio import CancelledError
from collections.abc import Callable, Generator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar
from uuid import uuid4

import httpx
from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from agentops_gate.calls import OPEN_STATUSES, Call, Proposal
from agentops_gate.errors import GateError, NotDone, Refused, Undecided, Unreachable

logger = logging.getLogger("agentops_gate")

# This is under the minute after which many proxies drop a silent request.
POLL_SECONDS = 25
# The seconds to pause before each retry. Once the server has a call, a restart is waited out.
FEW_RETRIES = [0.1, 0.4]
MANY_RETRIES = [0.1, 0.4, 1, 2, 4, 8, 15, 30]
# The server never asks for longer, but a proxy might.
MAX_RETRY_AFTER_SECONDS = 60
# The server stores a result of up to 1 MiB.
MAX_RESULT_BYTES = 1_000_000
MAX_FAILURES_PER_KEY = 20
MAX_ERROR_CHARS = 2000
TOOL_DID_NOT_RUN = "The tool did not run. "


@dataclass(frozen=True)
class Send:
    """Send this HTTP request, and give back its response."""

    method: str
    path: str
    body: Any = None
    headers: dict[str, str] = field(default_factory=dict)
    # Whether the server may take up to POLL_SECONDS to answer, as it may for any GET.
    is_poll: bool = False


@dataclass(frozen=True)
class Sleep:
    """Wait this long."""

    seconds: float


@dataclass(frozen=True)
class Execute:
    """Run the tool, and give back what it returns."""

    call: Call


@dataclass(frozen=True)
class Outcome:
    """A call that has succeeded, now or earlier."""

    call: Call
    # What the tool returned, or if it had run before, the JSON of that.
    value: Any
    is_repeat: bool


Result = TypeVar("Result")
Shape = TypeVar("Shape", bound=BaseModel)
Flow = Generator[Send | Sleep | Execute, Any, Result]


def make_call(
    proposal: Proposal,
    wait: float | None,
    pause: Callable[[Call], None],
    result_of: Callable[[Any], Any],
) -> Flow[Outcome]:
    """Take one call from its proposal to its outcome. Raises a GateError if the tool did not run.

    `pause` is called before each wait. It may raise, to leave the waiting to another process.
    """
    has_key = proposal.key is not None
    for failures in range(MAX_FAILURES_PER_KEY):
        request = _proposal_request(proposal, failures)
        try:
            call = yield from _propose(request, FEW_RETRIES, has_key=has_key)
        except GateError as error:
            # The server can name only the key's digest, which the caller has never seen.
            if proposal.key:
                error.args = (str(error).replace(request.headers["Idempotency-Key"], proposal.key),)
            raise
        # An earlier call under this key is known not to have happened, so it may be tried again.
        if call.status != "failed" or not has_key:
            break
    give_up_at = deadline_after(wait)
    try:
        while call.go_ahead is None and call.status in OPEN_STATUSES:
            if call.is_waiting:
                pause(call)
                if time.monotonic() >= give_up_at:
                    raise Undecided(call)
                call = yield from poll(call.id, give_up_at - time.monotonic())
            if call.status == "ready":
                # Proposed again under its key, it is claimed if it still may run.
                call = yield from _propose(request, MANY_RETRIES, has_key=has_key)
    except (Undecided, KeyboardInterrupt, CancelledError):
        if not has_key:
            yield from _withdraw(call)
        raise
    if call.go_ahead:
        value = yield from _run_and_report(call, result_of)
        return Outcome(call, value, is_repeat=False)
    if call.status == "succeeded":
        return Outcome(call, call.result, is_repeat=True)
    raise Refused(call)


def _proposal_request(proposal: Proposal, failures: int) -> Send:
    claimant = uuid4().hex
    body = {"tool": proposal.tool, "args": proposal.args, "claimant": claimant} | proposal.context
    # A header cannot hold every key, nor a long one.
    key = ascii([proposal.tool, proposal.key or claimant, failures]).encode()
    return Send("POST", "/calls", body, {"Idempotency-Key": hashlib.sha256(key).hexdigest()})


def _propose(request: Send, pauses: list[float], *, has_key: bool) -> Flow[Call]:
    """Propose the call and claim it if it may run. A caller that is interrupted gives it back."""
    try:
        return (yield from _request_call(request, pauses))
    except (KeyboardInterrupt, CancelledError):
        # The server may have granted the claim. The same request finds out, and an operator is
        # then not asked about a call that never ran.
        with suppress(GateError):
            call = yield from _request_call(request, [])
            if call.go_ahead:
                body = {"error": "Its agent was interrupted before the call.", "not_done": True}
                yield from send(_report_request(call, body), FEW_RETRIES)
            elif not has_key and call.status in OPEN_STATUSES:
                yield from _withdraw(call)
        raise


def deadline_after(wait: float | None) -> float:
    """Return the `time.monotonic()` at which a wait of so many seconds ends. None never ends."""
    return float("inf") if wait is None else time.monotonic() + wait


def poll(id: str, seconds: float) -> Flow[Call]:
    """Return the call once it is ready or over, or else as it is after these seconds."""
    wait = min(max(seconds, 0), POLL_SECONDS)
    return _request_call(Send("GET", f"/calls/{id}?wait={wait:.3f}"), MANY_RETRIES)


def _request_call(request: Send, pauses: list[float]) -> Flow[Call]:
    return fetch(request, pauses, Call, error_prefix=TOOL_DID_NOT_RUN)


def fetch(
    request: Send, pauses: list[float], shape: type[Shape], *, error_prefix: str = ""
) -> Flow[Shape]:
    """Send the request as `send` does, and return its response as this model."""
    response = yield from send(request, pauses, error_prefix=error_prefix)
    try:
        return shape.model_validate(response.json())
    except ValueError:
        raise Unreachable(f"What answers at {response.url} is not AgentOps.") from None


def send(request: Send, pauses: list[float], *, error_prefix: str = "") -> Flow[httpx.Response]:
    """Send the request, and try again after each pause. Every request is safe to repeat."""
    retry_after = 0
    for pause in [0, *pauses]:
        if pause:
            yield Sleep(max(pause, retry_after))
        retry_after = 0
        try:
            response: httpx.Response = yield request
        except httpx.TransportError as error:
            problem = f"AgentOps does not answer at {error.request.url}: {error!r}."
            continue
        if response.is_success:
            return response
        problem = describe_failure(response)
        if not is_temporary(response):
            raise GateError(error_prefix + problem)
        retry_after = _retry_after(response)
    raise Unreachable(error_prefix + problem)


def _retry_after(response: httpx.Response) -> int:
    with suppress(ValueError):
        return min(int(response.headers.get("Retry-After", "")), MAX_RETRY_AFTER_SECONDS)
    return 0


def is_temporary(response: httpx.Response) -> bool:
    """Return whether a request that has failed with this response is worth sending again."""
    return response.status_code >= 500 or response.status_code == 429


def describe_failure(response: httpx.Response) -> str:
    """Return the address, the status and the server's own words for a request that has failed."""
    detail = response.reason_phrase
    with suppress(ValueError, LookupError, TypeError):
        detail = response.json()["detail"]
    return f"{response.url} answered {response.status_code}: {detail}"


def _run_and_report(call: Call, result_of: Callable[[Any], Any]) -> Flow[Any]:
    try:
        value = yield Execute(call)
    except Exception as error:
        not_done = False
        if isinstance(error, NotDone):
            not_done = not error.is_reported
            error.is_reported = True
        message = f"{type(error).__name__}: {error}"[:MAX_ERROR_CHARS]
        yield from _report(call, {"error": message, "not_done": not_done})
        raise
    yield from _report(call, {"result": _storable(result_of(value))})
    return value


def _report(call: Call, body: dict[str, Any]) -> Flow[None]:
    """Report the outcome, and only log a failure. The tool has run, so its result must get out."""
    try:
        yield from send(_report_request(call, body), MANY_RETRIES)
    except GateError as error:
        logger.error("%s ran, but is not reported, so an operator is asked. %s", call.tool, error)


def _report_request(call: Call, body: dict[str, Any]) -> Send:
    attempt = {"attempt": call.go_ahead.attempt if call.go_ahead else None}
    return Send("POST", f"/calls/{call.id}/report", body | attempt)


def _storable(value: Any) -> Any:
    """Return the result as JSON that the server can store, or a sentence if there is none."""
    with suppress(Exception):
        plain = to_jsonable_python(value, fallback=repr)
        if len(json.dumps(plain)) <= MAX_RESULT_BYTES:
            return plain
    return f"It ran, and returned a {type(value).__name__} that could not be stored."


def _withdraw(call: Call) -> Flow[None]:
    """Cancel a call that nobody will come back for."""
    reason = {"reason": "Its agent has stopped waiting."}
    with suppress(GateError):
        yield from send(Send("POST", f"/tasks/{call.id}/cancel", reason), FEW_RETRIES)
