import inspect
import re
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, TypedDict, Unpack, overload
from zoneinfo import ZoneInfo

from agentops.sdk import callables, registration, registry
from agentops.sdk.cron import Cron
from agentops.sdk.durations import Duration, seconds
from agentops.sdk.errors import DefinitionError, require_known
from agentops.sdk.signature import Signature
from agentops.sdk.values import Json

if TYPE_CHECKING:
    from agentops.sdk.run import Run
    from agentops.sdk.tools import Tool

# Far beyond honest work, so that these end only a task that has run away.
DEFAULT_TIMEOUT_SECONDS = 24 * 3600
DEFAULT_MAX_STEPS = 10_000
RETENTIONS = ("transaction", "interaction", "system")


class Options(TypedDict, total=False):
    name: str
    timeout: Duration
    max_steps: int
    retention: str
    schedule: str
    timezone: str | ZoneInfo
    overlap: bool


class Workflow:
    """A function that calls tools. It is replayed, so all that varies must come from steps."""

    is_built_in = False

    def __init__(self, fn: Callable[..., Any], **options: Unpack[Options]) -> None:
        self.fn = fn
        self.name = callables.name_of(fn, options.get("name"))
        self.signature = Signature(self.name, fn, skip=1)
        # The gateway's workflow takes the arguments of a tool, as that tool has stored them.
        self.signature.takes_stored = self.is_built_in
        self.description = inspect.getdoc(self.signature.fn) or ""
        timeout = options.get("timeout", DEFAULT_TIMEOUT_SECONDS)
        self.timeout = seconds(timeout, f"{self.name}: timeout")
        self.max_steps = options.get("max_steps", DEFAULT_MAX_STEPS)
        self.overlap = options.get("overlap", False)
        self.schedule = None
        if "schedule" in options:
            self.schedule = Cron(
                self.name, options["schedule"], str(options.get("timezone") or "UTC")
            )
        for option in options:
            require_known(self.name, "option", option, Options.__annotations__)
        self.retention = None
        if "retention" in options:
            # As in "Customer interactions".
            given = re.sub(r"^customer[ _]|[ _]events?$|s$", "", str(options["retention"]).lower())
            require_known(self.name, "retention", given, RETENTIONS)
            self.retention = given
        if mistake := self._mistake(options):
            raise DefinitionError(f"{self.name}: {mistake}")

    def __call__(self, run: "Run", *args: Any, **kwargs: Any) -> Any:
        """Run it as part of the calling workflow, in the same task."""
        return self.fn(run, *args, **kwargs)

    def __repr__(self) -> str:
        return f"<Workflow {self.name}>"

    def accept(self, given: Mapping[str, Any]) -> dict[str, Json]:
        """A new task's input, as it is stored. Raises InvalidArguments."""
        self.signature.check_from_outside(given)
        return self.signature.input(given)

    def tool(self, name: str) -> "Tool[..., Any] | None":
        """The tool that this name stands for in its tasks."""
        return registry.tools.get(name)

    def _mistake(self, options: Options) -> str | None:
        is_async = inspect.iscoroutinefunction(callables.function_behind(self.fn))
        if is_async or callables.yields(self.fn):
            return "a workflow is a plain def; its tools may be async."
        if not callables.parameters_of(self.name, self.fn):
            return "a workflow's first parameter is `run: Run`."
        if not self.timeout:
            return "timeout must be more than zero."
        if not isinstance(self.max_steps, int) or self.max_steps < 1:
            return f"max_steps must be a whole number from 1; got {self.max_steps!r}."
        if self.schedule and self.signature.required:
            return f"a schedule gives no input, so {self.signature.required[0]!r} needs a default."
        if not self.schedule and options.keys() & {"timezone", "overlap"}:
            return "timezone and overlap go with a schedule."
        return None


@overload
def workflow(fn: Callable[..., Any], /, **options: Unpack[Options]) -> Workflow: ...
@overload
def workflow(**options: Unpack[Options]) -> Callable[[Callable[..., Any]], Workflow]: ...
def workflow(fn: Callable[..., Any] | None = None, /, **options: Unpack[Options]) -> Any:
    """Declare a workflow. A task's input gives its arguments after `run`."""

    def declare(fn: Callable[..., Any]) -> Workflow:
        declared = Workflow(fn, **options)
        registration.register(registry.workflows, declared)
        return declared

    return declare if fn is None else declare(fn)
