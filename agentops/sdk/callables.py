"""Finds the name, parameters and annotations of what is declared as a tool, hook or workflow.

It may be a function, a bound method, a `functools.partial` or an object with `__call__`.
"""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, Self

from agentops.sdk.errors import DefinitionError

Function = Callable[..., Any]

USE_A_BOUND_METHOD = (
    "a method cannot be declared inside its class, because its object cannot be stored. "
    "Declare the method of one object, as in tool(billing.close_invoices)."
)


class NotAMethod:
    """Takes the place of a tool in a class body, if it may have been meant as a method.

    `Class.name` gives the tool, and `instance.name` raises DefinitionError.
    """

    def __init__(self, tool: Any) -> None:
        self.tool = tool

    def __get__(self, instance: object, owner: type) -> Any:
        if instance is not None:
            raise DefinitionError(f"{self.tool.name}: {USE_A_BOUND_METHOD}")
        return self.tool


def is_method_of(owner: type, fn: Function) -> bool:
    """Return whether `fn` is defined in this class, and its first parameter may be the object."""
    if not inspect.isfunction(fn) or fn.__qualname__.rpartition(".")[0] != owner.__qualname__:
        return False
    first = next(iter(inspect.signature(fn).parameters.values()), None)
    return first is not None and first.annotation in (first.empty, Self, "Self", owner.__name__)


def function_behind(fn: Function) -> Function:
    """Return the function whose code runs when `fn` is called, and which has its annotations."""
    if isinstance(fn, partial):
        return function_behind(fn.func)
    if isinstance(fn, staticmethod):
        return function_behind(fn.__func__)
    return fn if hasattr(fn, "__name__") else type(fn).__call__


def name_of(fn: Function, given: str | None) -> str:
    """Return the name to declare it under. Raises DefinitionError."""
    if isinstance(fn, classmethod):
        raise DefinitionError(f"{given or fn.__name__}: {USE_A_BOUND_METHOD}")
    if not callable(fn):
        raise DefinitionError(f"Expected a function, and options by keyword; got {fn!r:.120}.")
    if given is not None:
        return given
    if not hasattr(fn, "__name__"):
        raise DefinitionError(f"{fn!r:.120} has no name of its own. Give it one with name=.")
    return fn.__name__


def parameters_of(owner: str, fn: Function) -> list[inspect.Parameter]:
    """Return the parameters that a caller fills in. Raises DefinitionError."""
    if isinstance(fn, classmethod):
        raise DefinitionError(f"{owner}: {USE_A_BOUND_METHOD}")
    try:
        parameters = list(inspect.signature(fn).parameters.values())
    except (TypeError, ValueError):
        raise DefinitionError(
            f"{owner}: the parameters of {fn!r:.120} cannot be read. Call it from a function."
        ) from None
    if parameters and parameters[0].name in ("self", "cls") and _is_in_a_class(fn):
        raise DefinitionError(f"{owner}: {USE_A_BOUND_METHOD}")
    return [parameter for parameter in parameters if parameter.name not in fixed_arguments(fn)]


def fixed_arguments(fn: Function) -> set[str]:
    """Return the keywords of a partial, which are not for a model or a reviewer to change."""
    return set(fn.keywords) if isinstance(fn, partial) else set()


def require_keywords(owner: str, fn: Function, skip: int, names: list[str]) -> None:
    """Refuse a decorator whose wrapper cannot take these arguments by name."""
    if not (inspect.isfunction(fn) and hasattr(fn, "__wrapped__")):
        return
    try:
        inspect.signature(fn, follow_wrapped=False).bind(*range(skip), **dict.fromkeys(names))
    except TypeError:
        raise DefinitionError(
            f"{owner}: arguments are passed by name, and its decorator does not take them so. "
            "Give the decorator's wrapper **kwargs."
        ) from None


def with_docstring(fn: Function) -> Function:
    """Return `fn` with the docstring of its own function, which a model is shown."""
    if isinstance(fn, partial) and "__doc__" not in vars(fn):
        fn = partial(fn)
        fn.__doc__ = function_behind(fn).__doc__
    return fn


def is_generator(fn: Function) -> bool:
    """Return whether its code has a `yield`, async or not."""
    function = function_behind(fn)
    return inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)


def dotted_path(fn: Function) -> str:
    """Return where its code is defined, such as "shop.tools.refund"."""
    function = function_behind(fn)
    return f"{function.__module__}.{function.__qualname__}"


def are_bound_differently(one: Function, other: Function) -> bool:
    """Return whether they run the same function, but on another object or other arguments."""
    if isinstance(one, partial) and isinstance(other, partial):
        is_alike = (one.args, one.keywords) == (other.args, other.keywords)
        return not is_alike or are_bound_differently(one.func, other.func)
    if inspect.ismethod(one) and inspect.ismethod(other):
        return one.__func__ is other.__func__ and one.__self__ != other.__self__
    return not hasattr(one, "__name__") and type(one) is type(other) and one != other


def _is_in_a_class(fn: Function) -> bool:
    scopes = getattr(fn, "__qualname__", "").split(".")[:-1]
    return not inspect.ismethod(fn) and bool(scopes) and scopes[-1] != "<locals>"
