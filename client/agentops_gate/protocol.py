"""The life of one call, with no input or output, so that sync and async code share it.

These generators yield what is to be done, and are sent its result or thrown its error.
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
from pydantic_core import to_jsonable_python

from agentops_gate.calls import OPEN, Call, Proposal
from agentops_gate.errors import GateError, NotDone, Refused, Undecided, Unreachable

logger = logging.getLogger("agentops_gate")

# Under the minute after which many proxies drop a silent request.
POLL_SECONDS = 25
# The pauses between tries. Once a call is with the server, a restart of it is worth sitting out.
BRIEFLY, PATIENTLY = [0.1, 0.4], [0.1, 0.4, 1, 2, 4, 8, 15, 30]
# The server never asks for longer, but a proxy might.
MAX_RETRY_AFTER_SECONDS = 60
# The server stores a result of up to 1 MiB.
MAX_RESULT_BYTES = 1_000_000
# Under one key.
MAX_FAILURES = 20


@dataclass(frozen=True)
class Send:
    method: str
    path: str
    body: Any = None
    headers: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Sleep:
    seconds: float


@dataclass(frozen=True)
class Execute:
    call: Call


@dataclass(frozen=True)
class Outcome:
    call: Call
    # What the tool returned, or if it had run before, the JSON of that.
    value: Any
    is_repeat: bool


Result = TypeVar("Result")
Steps = Generator[Send | Sleep | Execute, Any, Result]


def conduct(
    proposal: Proposal,
    wait: float | None,
    pause: Callable[[Call], None],
    result_of: Callable[[Any], Any],
) -> Steps[Outcome]:
    """`pause` is told before each wait, and may raise to leave it to another process."""
    has_key = proposal.key is not None
    for failures in range(MAX_FAILURES):
        proposing = _proposing(proposal, failures)
        call = yield from _propose(proposing, BRIEFLY, has_key=has_key)
        # An earlier call under this key is known not to have happened, so it may be tried again.
        if call.status != "failed" or not has_key:
            break
    give_up_at = deadline_of(wait)
    try:
        while call.go_ahead is None and call.status in OPEN:
            if call.is_waiting:
                pause(call)
                if time.monotonic() >= give_up_at:
                    raise Undecided(call)
                call = yield from poll(call.id, give_up_at - time.monotonic())
            if call.status == "ready":
                # Proposed again under its key, it is claimed if it still may run.
                call = yield from _propose(proposing, PATIENTLY, has_key=has_key)
    except (Undecided, KeyboardInterrupt, CancelledError):
        yield from () if has_key else _withdraw(call)
        raise
    if call.go_ahead:
        return Outcome(call, (yield from _run(call, result_of)), is_repeat=False)
    if call.status == "succeeded":
        return Outcome(call, call.result, is_repeat=True)
    raise Refused(call)


def _proposing(proposal: Proposal, failures: int) -> Send:
    claimant = uuid4().hex
    body = {"tool": proposal.tool, "args": proposal.args, "claimant": claimant} | proposal.context
    # A header cannot hold every key, nor a long one.
    key = ascii([proposal.tool, proposal.key or claimant, failures]).encode()
    return Send("POST", "/calls", body, {"Idempotency-Key": hashlib.sha256(key).hexdigest()})


def _propose(proposing: Send, pauses: list[float], *, has_key: bool) -> Steps[Call]:
    """Propose the call and claim it if it may run. A caller that is interrupted gives it back."""
    try:
        return (yield from ask(proposing, pauses))
    except (KeyboardInterrupt, CancelledError):
        # The server may have granted the claim. The same request finds out, and an operator is
        # then not asked about a call that never ran.
        with suppress(GateError):
            if (call := (yield from ask(proposing, []))).go_ahead:
                told = {"error": "Its agent was interrupted before the call.", "not_done": True}
                yield from _send(_reporting(call, told), BRIEFLY)
            elif not has_key and call.status in OPEN:
                yield from _withdraw(call)
        raise


def deadline_of(wait: float | None) -> float:
    return float("inf") if wait is None else time.monotonic() + wait


def poll(id: str, seconds: float) -> Steps[Call]:
    wait = min(max(seconds, 0), POLL_SECONDS)
    return ask(Send("GET", f"/calls/{id}?wait={wait:.3f}"), PATIENTLY)


def ask(request: Send, pauses: list[float]) -> Steps[Call]:
    response = yield from _send(request, pauses)
    try:
        return Call.model_validate(response.json())
    except ValueError:
        raise Unreachable(f"What answers at {response.url} is not AgentOps.") from None


def _send(request: Send, pauses: list[float]) -> Steps[httpx.Response]:
    """Every request is safe to repeat."""
    asked_for = 0
    for pause in [0, *pauses]:
        if pause:
            yield Sleep(max(pause, asked_for))
        asked_for = 0
        try:
            response: httpx.Response = yield request
        except httpx.TransportError as error:
            problem = f"AgentOps does not answer at {error.request.url}: {error!r}."
            continue
        if response.is_success:
            return response
        problem = f"{response.url} answered {response.status_code}: {_detail(response)}"
        if response.status_code < 500 and response.status_code != 429:
            raise GateError(f"The tool did not run. {problem}")
        asked_for = _retry_after(response)
    raise Unreachable(f"The tool did not run. {problem}")


def _retry_after(response: httpx.Response) -> int:
    with suppress(ValueError):
        return min(int(response.headers.get("Retry-After", "")), MAX_RETRY_AFTER_SECONDS)
    return 0


def _detail(response: httpx.Response) -> str:
    with suppress(ValueError, LookupError, TypeError):
        return str(response.json()["detail"])
    return response.reason_phrase


def _run(call: Call, result_of: Callable[[Any], Any]) -> Steps[Any]:
    try:
        value = yield Execute(call)
    except Exception as error:
        told = {"error": f"{type(error).__name__}: {error}"[:2000]}
        not_done = False
        if isinstance(error, NotDone):
            not_done, error.is_reported = not error.is_reported, True
        yield from _report(call, told | {"not_done": not_done})
        raise
    yield from _report(call, {"result": _storable(result_of(value))})
    return value


def _report(call: Call, body: dict[str, Any]) -> Steps[None]:
    """The tool has run, so nothing here may hide its result from the caller."""
    try:
        yield from _send(_reporting(call, body), PATIENTLY)
    except GateError as error:
        cause = str(error).removeprefix("The tool did not run. ")
        logger.error("%s ran, but is not reported, so an operator is asked. %s", call.tool, cause)


def _reporting(call: Call, body: dict[str, Any]) -> Send:
    attempt = {"attempt": call.go_ahead and call.go_ahead.attempt}
    return Send("POST", f"/calls/{call.id}/report", body | attempt)


def _storable(value: Any) -> Any:
    with suppress(Exception):
        plain = to_jsonable_python(value, fallback=repr)
        if len(json.dumps(plain)) <= MAX_RESULT_BYTES:
            return plain
    return f"It ran, and returned a {type(value).__name__} that could not be stored."


def _withdraw(call: Call) -> Steps[None]:
    reason = {"reason": "Its agent has stopped waiting."}
    with suppress(GateError):
        yield from _send(Send("POST", f"/tasks/{call.id}/cancel", reason), BRIEFLY)
