import inspect
from collections.abc import Callable
from typing import Any, overload

from agentops.sdk import registry
from agentops.sdk.errors import DefinitionError
from agentops.sdk.run import Run
from agentops.sdk.signature import Signature


class Workflow:
    """A function that calls tools. It is replayed, so all that varies must come from steps."""

    def __init__(self, fn: Callable[..., Any], name: str | None = None) -> None:
        self.fn = fn
        self.name = name or fn.__name__
        self.description = inspect.getdoc(fn) or ""
        kinds = (
            inspect.iscoroutinefunction,
            inspect.isgeneratorfunction,
            inspect.isasyncgenfunction,
        )
        if any(is_kind(fn) for is_kind in kinds):
            raise DefinitionError(
                f"{self.name}: a workflow is a plain def; its tools may be async."
            )
        if not inspect.signature(fn).parameters:
            raise DefinitionError(f"{self.name}: a workflow's first parameter is `run: Run`.")
        self.signature = Signature(self.name, fn, skip=1)

    def __call__(self, run: Run, *args: Any, **kwargs: Any) -> Any:
        """Run it as part of the calling workflow, in the same task."""
        return self.fn(run, *args, **kwargs)

    def __repr__(self) -> str:
        return f"<Workflow {self.name}>"


@overload
def workflow(fn: Callable[..., Any], /, *, name: str | None = None) -> Workflow: ...
@overload
def workflow(*, name: str | None = None) -> Callable[[Callable[..., Any]], Workflow]: ...
def workflow(fn: Callable[..., Any] | None = None, /, *, name: str | None = None) -> Any:
    """Declare a workflow. A task's input gives its arguments after `run`."""

    def declare(fn: Callable[..., Any]) -> Workflow:
        declared = Workflow(fn, name)
        registry.register(registry.workflows, declared)
        return declared

    return declare if fn is None else declare(fn)
