"""`@workflow`: declares a function that calls tools. A task is one run of a workflow."""

import inspect
import re
from collections.abc import Callable, Mapping
from typing import Any, TypedDict, Unpack, overload
from zoneinfo import ZoneInfo

from agentops.sdk import callables, registration, summaries
from agentops.sdk.cron import Cron
from agentops.sdk.durations import Duration, seconds
from agentops.sdk.errors import DefinitionError, require_known
from agentops.sdk.signature import Signature
from agentops.sdk.tools import Tool, ToolCaller, registered_tools
from agentops.sdk.values import Json

# These are far beyond normal work, so that they end only a task that has run away.
DEFAULT_TIMEOUT_SECONDS = 24 * 3600
DEFAULT_MAX_STEPS = 10_000
RETENTIONS = ("transaction", "interaction", "system")


class Options(TypedDict, total=False):
    """The options of `@workflow`. Their defaults are in `Workflow.__init__`."""

    name: str
    summary: str
    timeout: Duration
    max_steps: int
    retention: str
    schedule: str
    timezone: str | ZoneInfo
    overlap: bool
    internal: bool


class Workflow:
    """A function that calls tools.

    It runs again from the top after each wait or crash, so all that varies must come from steps.
    """

    # True if AgentOps declares it, and not an app.
    is_built_in = False

    def __init__(self, fn: Callable[..., Any], **options: Unpack[Options]) -> None:
        self.fn = fn
        self.name = callables.name_of(fn, options.get("name"))
        # The first parameter is `run`, which is no part of a task's input.
        self.signature = Signature(self.name, fn, skip=1)
        # The gateway's workflow takes the arguments of a tool, as that tool has stored them.
        self.signature.takes_stored = self.is_built_in
        self.description = inspect.getdoc(self.signature.fn) or ""
        self.summary = options.get("summary") or ""
        summaries.validate(self.summary, self.signature)
        timeout = options.get("timeout", DEFAULT_TIMEOUT_SECONDS)
        self.timeout = seconds(timeout, f"{self.name}: timeout")
        self.max_steps = options.get("max_steps", DEFAULT_MAX_STEPS)
        self.overlap = options.get("overlap", False)
        # Only `run.spawn` or its own schedule can start it.
        self.internal = options.get("internal", False)
        self.schedule = None
        if "schedule" in options:
            self.schedule = Cron(
                self.name, options["schedule"], str(options.get("timezone") or "UTC")
            )
        for option in options:
            require_known(self.name, "option", option, Options.__annotations__)
        self.retention = None
        if "retention" in options:
            self.retention = _read_retention(self.name, options["retention"])
        if mistake := self._find_mistake(options):
            raise DefinitionError(f"{self.name}: {mistake}")

    def __call__(self, run: ToolCaller, *args: Any, **kwargs: Any) -> Any:
        """Run it as part of the calling workflow, in the same task."""
        return self.fn(run, *args, **kwargs)

    def __repr__(self) -> str:
        return f"<Workflow {self.name}>"

    def accept(self, given: Mapping[str, Any]) -> dict[str, Json]:
        """Validate a new task's input, and return it as it is stored. Raises InvalidArguments."""
        self.signature.check_from_outside(given)
        return self.signature.input(given)

    def accept_from(
        self, given: Mapping[str, Any], may_call: Callable[[str], bool]
    ) -> dict[str, Json]:
        """Do what `accept` does, for a submitter who may name only some tools in the input."""
        return self.accept(given)

    def mistake_in_overrides(self, overrides: Mapping[str, str]) -> str | None:
        """Return why a rerun cannot have these `instructions` or this `model`, if it cannot."""
        return f"{self.name} is no agent, so it takes no {' or '.join(overrides)}."

    def named_tools(self, input: Mapping[str, Json]) -> list[str]:
        """Return the tools that this stored input asks for. Only a built-in workflow's does."""
        return []

    def title(self, input: Mapping[str, Json]) -> str:
        """Return the title of a task with this stored input, or "" if it is to have none."""
        return summaries.fill_in(self.summary, self.signature, input)

    def tool(self, name: str) -> Tool[..., Any] | None:
        """Return the tool that has this name in the workflow's tasks, if there is one."""
        return registered_tools.get(name)

    def _find_mistake(self, options: Options) -> str | None:
        """Return the message for the first thing that is wrong with the function or options."""
        is_async = inspect.iscoroutinefunction(callables.function_behind(self.fn))
        if is_async or callables.is_generator(self.fn):
            return "a workflow is a plain def; its tools may be async."
        if not callables.parameters_of(self.name, self.fn):
            return "a workflow's first parameter is `run: Run`."
        if not self.timeout:
            return "timeout must be more than zero."
        if not isinstance(self.max_steps, int) or self.max_steps < 1:
            return f"max_steps must be a whole number from 1; got {self.max_steps!r}."
        if not isinstance(self.internal, bool):
            return f"internal must be True or False; got {self.internal!r}."
        if self.schedule and self.signature.required:
            return f"a schedule gives no input, so {self.signature.required[0]!r} needs a default."
        if not self.schedule and options.keys() & {"timezone", "overlap"}:
            return "timezone and overlap go with a schedule."
        return None


# Code outside the SDK knows this as `registry.workflows`.
registered_workflows: dict[str, Workflow] = {}


@overload
def workflow(fn: Callable[..., Any], /, **options: Unpack[Options]) -> Workflow: ...
@overload
def workflow(**options: Unpack[Options]) -> Callable[[Callable[..., Any]], Workflow]: ...
def workflow(fn: Callable[..., Any] | None = None, /, **options: Unpack[Options]) -> Any:
    """Declare a workflow. A task's input gives its arguments after `run`."""

    def declare(fn: Callable[..., Any]) -> Workflow:
        declared = Workflow(fn, **options)
        registration.register(registered_workflows, declared)
        return declared

    return declare if fn is None else declare(fn)


def _read_retention(owner: str, given: str) -> str:
    """Return one of RETENTIONS. It may be written as a title, such as "Customer interactions"."""
    retention = re.sub(r"^customer[ _]|[ _]events?$|s$", "", str(given).lower())
    require_known(owner, "retention", retention, RETENTIONS)
    return retention
