"""Turns a function's arguments into JSON, and calls it with those that were approved."""

import inspect
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any, get_type_hints

from pydantic import PydanticUserError, TypeAdapter
from pydantic_core import to_jsonable_python

from agentops_gate.calls import Call
from agentops_gate.errors import GateError, NotDone


def yields(fn: Any) -> bool:
    """Return whether calling it only makes a generator, and runs none of its code."""
    return any(
        inspect.isgeneratorfunction(candidate) or inspect.isasyncgenfunction(candidate)
        for candidate in (fn, type(fn).__call__)
    )


def is_async(fn: Any) -> bool:
    """Return whether it is an async function, or an object with an async `__call__`."""
    return any(inspect.iscoroutinefunction(candidate) for candidate in (fn, type(fn).__call__))


def require_finished(value: Any) -> Any:
    """Return a tool's result. Raise NotDone if it is code that has yet to run."""
    if inspect.iscoroutine(value) or inspect.isgenerator(value):
        value.close()
    elif not inspect.isasyncgen(value):
        return value
    raise NotDone(
        f"It returned a {type(value).__name__}, which would run outside the gate. "
        "Put @gate.tool below any other decorator of an async def."
    )


class Invocation:
    """A function together with the arguments of one call of it."""

    def __init__(
        self, fn: Callable[..., Any], args: Any, kwargs: Any, exclude: Collection[str]
    ) -> None:
        self.fn = fn
        self.bound = inspect.signature(fn).bind(*args, **kwargs)
        self.bound.apply_defaults()
        # For each argument, the dictionary into which an edit of it is written. Those that are
        # collected by **kwargs have a dictionary of their own, and are shown like the others.
        self._containers: dict[str, Any] = {}
        for name, value in self.bound.arguments.items():
            if self.bound.signature.parameters[name].kind == inspect.Parameter.VAR_KEYWORD:
                self._containers |= dict.fromkeys(value, value)
            else:
                self._containers[name] = self.bound.arguments
        # Every argument as it was passed, and then those that the server is shown, as JSON.
        self.values = {name: container[name] for name, container in self._containers.items()}
        self.args = {
            name: self._to_json(name, value)
            for name, value in self.values.items()
            if name not in {"self", "cls", *exclude}
        }

    def run(self, call: Call) -> Any:
        """Call the function with the approved arguments. Raises NotDone if they cannot be used."""
        try:
            self._apply_edits(call)
        except NotDone:
            raise
        except Exception as error:  # The app's own validators may raise anything.
            raise NotDone(f"its arguments could not be prepared: {error!r}") from error
        return self.fn(*self.bound.args, **self.bound.kwargs)

    def run_synchronously(self, call: Call) -> Any:
        """Do the same as `run`, but raise NotDone if the function returns a coroutine."""
        return require_finished(self.run(call))

    def _apply_edits(self, call: Call) -> None:
        """Put in the reviewers' edits. Every other argument stays the very object that it was."""
        # They are compared by repr, because NaN is not equal to itself, and 1 is equal to True.
        for name, shown in self.args.items():
            if repr(self._to_json(name, self.values[name])) != repr(shown):
                raise NotDone(f"its argument {name} was changed while the call waited")
        if not call.edited:
            return
        for name, value in call.args.items():
            if repr(value) == repr(self.args[name]):
                continue
            try:
                edited = self._from_json(name, value, type(self.values[name]))
            except (ValueError, PydanticUserError) as error:
                raise NotDone(f"the edited {name} does not fit: {error}") from None
            self._containers[name][name] = edited

    def decode_result(self, stored: Any) -> Any:
        """Return the stored result of an earlier run, as its annotated type if it still fits."""
        with suppress(ValueError, PydanticUserError):
            return self._from_json("return", stored, Any)
        return stored

    def _from_json(self, name: str, value: Any, default_type: Any) -> Any:
        """Return the value as its annotated type, or as `default_type` if it has no annotation."""
        hints = {}
        with suppress(NameError, TypeError):
            hints = get_type_hints(self.fn, include_extras=True)
        default_type = Any if default_type is type(None) else default_type
        return TypeAdapter(hints.get(name, default_type)).validate_python(value)

    @staticmethod
    def _to_json(name: str, value: Any) -> Any:
        try:
            # Showing an iterator would use it up.
            if hasattr(value, "__next__"):
                raise ValueError("it is an iterator")
            return to_jsonable_python(value)
        except ValueError as error:
            raise GateError(
                f"The tool did not run, because its argument {name} cannot be shown to a reviewer: "
                f"{error}. If they need not see it, list it in exclude=."
            ) from None
