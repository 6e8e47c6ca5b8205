"""A plain function's arguments as JSON, and back again after an edit."""

import inspect
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any, get_type_hints

from pydantic import PydanticUserError, TypeAdapter
from pydantic_core import to_jsonable_python

from agentops_gate.calls import Call
from agentops_gate.errors import GateError, NotDone


def yields(fn: Any) -> bool:
    """Whether calling it only makes a generator, and runs none of its code."""
    return any(
        inspect.isgeneratorfunction(each) or inspect.isasyncgenfunction(each)
        for each in (fn, type(fn).__call__)
    )


def is_async(fn: Any) -> bool:
    return any(inspect.iscoroutinefunction(each) for each in (fn, type(fn).__call__))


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
    def __init__(
        self, fn: Callable[..., Any], args: Any, kwargs: Any, exclude: Collection[str]
    ) -> None:
        self.fn = fn
        self.bound = inspect.signature(fn).bind(*args, **kwargs)
        self.bound.apply_defaults()
        parameters = self.bound.signature.parameters.values()
        rest = next((each.name for each in parameters if each.kind == each.VAR_KEYWORD), "")
        # For each argument, the dictionary that holds it.
        self._places = dict.fromkeys(self.bound.arguments.keys() - {rest}, self.bound.arguments)
        self._places |= dict.fromkeys(extra := self.bound.arguments.get(rest, {}), extra)
        names = (name for name in [*self.bound.arguments, *extra] if name in self._places)
        self.values = {name: self._places[name][name] for name in names}
        self.args = {
            name: self._json(name, value)
            for name, value in self.values.items()
            if name not in {"self", "cls", *exclude}
        }

    def run(self, call: Call) -> Any:
        try:
            self._take_edits(call)
        except NotDone:
            raise
        except Exception as error:  # Also the app's own validators.
            raise NotDone(f"its arguments could not be prepared: {error!r}") from error
        return self.fn(*self.bound.args, **self.bound.kwargs)

    def run_to_its_end(self, call: Call) -> Any:
        return require_finished(self.run(call))

    def _take_edits(self, call: Call) -> None:
        """An argument that no reviewer changed is passed as the very object that it was."""
        for name, shown in self.args.items():
            if repr(self._json(name, self.values[name])) != repr(shown):
                raise NotDone(f"its argument {name} was changed while the call waited")
        for name, value in call.args.items() if call.edited else ():
            if repr(value) != repr(self.args[name]):
                try:
                    self._places[name][name] = self._typed(name, value, type(self.values[name]))
                except (ValueError, PydanticUserError) as error:
                    raise NotDone(f"the edited {name} does not fit: {error}") from None

    def result(self, stored: Any) -> Any:
        """That of an earlier run, as its annotated type if it still fits."""
        with suppress(ValueError, PydanticUserError):
            return self._typed("return", stored, Any)
        return stored

    def _typed(self, name: str, value: Any, otherwise: Any) -> Any:
        hints = {}
        with suppress(NameError, TypeError):
            hints = get_type_hints(self.fn, include_extras=True)
        otherwise = Any if otherwise is type(None) else otherwise
        return TypeAdapter(hints.get(name, otherwise)).validate_python(value)

    @staticmethod
    def _json(name: str, value: Any) -> Any:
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
