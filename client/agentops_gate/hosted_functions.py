"""The functions that a host serves: declaring one, calling it, and wording what came of that."""

import inspect
import json
import logging
import math
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from functools import update_wrapper
from typing import Any, Generic, ParamSpec, TypeVar, get_type_hints

from pydantic import TypeAdapter
from pydantic_core import to_jsonable_python

from agentops_gate import errors
from agentops_gate.calls import GoAhead
from agentops_gate.functions import yields
from agentops_gate.protocol import MAX_ERROR_CHARS, MAX_RESULT_BYTES

logger = logging.getLogger("agentops_gate")

P = ParamSpec("P")
R = TypeVar("R")
Function = TypeVar("Function", bound=Callable[..., Any])
# The body of a report.
Report = dict[str, Any]

# These take whichever of the tool's arguments they name.
HOOK_SUFFIXES = (".check", ".verify", ".refresh", ".undo")
# The server's word for each kind of error. A subclass comes before its base.
FAILURES = {
    errors.RateLimited: "rate_limited",
    errors.Transient: "transient",
    errors.AuthExpired: "auth_expired",
    errors.Permanent: "permanent",
    errors.NotDone: "not_done",
    TimeoutError: "timeout",
    ConnectionError: "connection",
}


class HostedCall(GoAhead):
    """A call that this process has claimed. Inside the function, it is `current_go_ahead()`."""

    id: str
    function: str
    args: dict[str, Any]
    task: str
    metadata: dict[str, Any]
    timeout: float
    seconds_left: float
    traceparent: str = ""


class HostedTool(Generic[P, R]):
    """A function that a host serves. Calling it directly just runs it, with no gate."""

    def __init__(self, fn: Callable[P, R], name: str, served: dict[str, Any]) -> None:
        self.fn, self.name, self._served = fn, name, served
        self._add(name, fn)
        update_wrapper(self, fn, updated=())

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.fn(*args, **kwargs)

    def check(self, fn: Function) -> Function:
        """Serve the tool's precondition. It stops the call by raising, or by returning False."""
        return self._add(f"{self.name}.check", fn)

    def verify(self, fn: Function) -> Function:
        """Serve the function that returns a call's result if it happened, or raises NotDone."""
        return self._add(f"{self.name}.verify", fn)

    def refresh(self, fn: Function) -> Function:
        """Serve the function that renews the tool's credentials."""
        return self._add(f"{self.name}.refresh", fn)

    def compensate(self, fn: Function) -> Function:
        """Serve the function that undoes a call. It takes the call's result first."""
        return self._add(f"{self.name}.undo", fn)

    def _add(self, name: str, fn: Function) -> Function:
        if name in self._served:
            raise TypeError(f"This host already serves {name}.")
        if yields(fn):
            raise TypeError(f"{name} yields, so it would run after its call was reported.")
        self._served[name] = fn
        return fn


def arguments_for(fn: Callable[..., Any], call: HostedCall) -> dict[str, Any]:
    """Return the call's arguments as the function's annotated types. Raises if they do not fit."""
    signature, given = inspect.signature(fn), dict(call.args)
    names = list(signature.parameters)
    if call.function.endswith(".undo"):
        # The result comes first on both sides, whatever each of them calls it.
        result = given.pop(next(iter(given)))
        given = {names[0]: result} | given
    takes_any = any(each.kind == each.VAR_KEYWORD for each in signature.parameters.values())
    # The tool itself has to take them all, because a reviewer may have approved each.
    if call.function.endswith(HOOK_SUFFIXES) and not takes_any:
        given = {name: value for name, value in given.items() if name in names}
    signature.bind(**given)
    is_plain = inspect.isroutine(inspect.unwrap(fn))
    hints = get_type_hints(inspect.unwrap(fn), include_extras=True) if is_plain else {}
    return {
        name: TypeAdapter(hints[name]).validate_python(value) if name in hints else value
        for name, value in given.items()
    }


def report_of_result(call: HostedCall, value: Any) -> Report:
    """Return the report of a function that has returned."""
    try:
        if inspect.isgenerator(value) or inspect.isasyncgen(value):
            raise ValueError("it is a generator. Return a list")
        is_check = call.function.endswith(".check")
        result = value is None or bool(value) if is_check else to_jsonable_python(value)
        if len(json.dumps(result, allow_nan=False)) > MAX_RESULT_BYTES:
            raise ValueError(f"it has over {MAX_RESULT_BYTES:,} bytes")
    except Exception as error:  # Also the app's own serializers.
        logger.error("%s ran, but its result cannot be sent: %s", call.function, error)
        return {"failure": "lost_result", "error": str(error)[:MAX_ERROR_CHARS]}
    return {"result": result}


def report_of_error(call: HostedCall, error: BaseException) -> Report:
    """Return the report of a function that has raised."""
    failure = next((word for kind, word in FAILURES.items() if isinstance(error, kind)), "other")
    # A gated tool that this function has called can speak only for itself.
    if isinstance(error, errors.NotDone) and not error.is_reported:
        retry_after = _seconds(getattr(error, "retry_after", None))
        message = _message_of(error)
        return {"failure": failure, "error": message, "retry_after": retry_after}
    logger.warning("%s raised", call.function, exc_info=error)
    failure = "other" if isinstance(error, errors.NotDone) else failure
    return {"failure": failure, "error": f"{type(error).__name__}: {_message_of(error)}"}


def _seconds(given: Any) -> float:
    """It may be a header's text, or a timedelta. Nothing in it may cost the report."""
    with suppress(TypeError, ValueError):
        seconds = given.total_seconds() if isinstance(given, timedelta) else float(given)
        return seconds if 0 < seconds < math.inf else 0
    return 0


def _message_of(error: BaseException) -> str:
    with suppress(Exception):  # The app's own __str__ may raise anything.
        return str(error)[:MAX_ERROR_CHARS]
    return ""
