"""The built-in workflow "outside", whose task is one call of an outside agent.

The MCP gateway has a `CallWorkflow` too. The two differ only in where they find the tool.
"""

from collections.abc import Callable, Mapping
from typing import Annotated, Any, NoReturn

from django.core.exceptions import ValidationError
from pydantic import Field

from agentops.guards import loops
from agentops.guards.declared_tools import DeclaredTool, OutsideTool, coding_kind, outside_tool
from agentops.guards.policy import versions
from agentops.sdk import registration, registry
from agentops.sdk.errors import InvalidArguments, why_invalid
from agentops.sdk.run import Run
from agentops.sdk.tools import Tool, active_run
from agentops.sdk.values import Json
from agentops.sdk.values.tags import has_tags, untagged
from agentops.sdk.workflows import Workflow
from agentops.tasks import conversations
from agentops.tasks.models import Task

MAX_REASON_CHARS = 2000


# It has no docstring, because that would become the workflow's description.
def make_call(
    run: Run,
    tool: str,
    args: dict[str, Json],
    because: str = "",
    confidence: Annotated[float, Field(ge=0, le=1)] | None = None,
) -> Json:
    with run.because(because, confidence=confidence):
        call = run.checkpoint(run.tool(tool), args)
    if call.error:
        raise call.error
    return call.output


class CallWorkflow(Workflow):
    """A workflow that makes one call. Its tasks are started only through its own route."""

    is_built_in = True

    def __init__(
        self, name: str, route: str, find_tool: Callable[[str], Tool[..., Any] | None]
    ) -> None:
        super().__init__(make_call, name=name)
        self._route = route
        self._find_tool = find_tool

    def tool(self, name: str) -> Tool[..., Any] | None:
        """Return the tool of this name, or None."""
        return self._find_tool(name)

    def accept(self, given: Mapping[str, Any]) -> NoReturn:
        """Refuse a task that is submitted like that of any other workflow."""
        raise InvalidArguments(f"A task of {self.name} is started through {self._route}.")

    def named_tools(self, input: Mapping[str, Json]) -> list[str]:
        return [input["tool"]]

    def draft(
        self,
        tool: Tool[..., Any],
        args: dict[str, Json],
        conversation: str,
        because: str = "",
        confidence: float | None = None,
    ) -> Task:
        """Return an unsaved task for the call. Raises ValidationError."""
        conversations.check_name(conversation)
        explanation = {"because": because[:MAX_REASON_CHARS], "confidence": confidence}
        try:
            arguments = _checked_input(tool, args)
            fingerprint = loops.fingerprint(tool, arguments)
            input = self.signature.input({"tool": tool.name, "args": args} | explanation)
        except Exception as error:  # The app's own validators may raise anything.
            raise ValidationError(why_invalid(error)) from None
        redact = tool.redact if isinstance(tool, DeclaredTool) else frozenset()
        if coding_kind(tool) == "edit":
            # The hook sends the file that is replaced, for the diff. It may have secrets.
            redact |= {"old_content"}
        return Task(
            workflow=self.name,
            title=tool.sentence(arguments),
            input=input,
            tool=tool.name,
            conversation=conversation,
            fingerprint=fingerprint,
            redact=sorted(redact),
        )


def _checked_input(tool: Tool[..., Any], args: dict[str, Json]) -> dict[str, Json]:
    """Return the call's validated arguments. Raises InvalidArguments."""
    tool.signature.check_from_outside(args)
    input = tool.signature.input(args)
    # The task keeps the arguments without their tags, and those are what runs.
    if has_tags(args) and input != tool.signature.input(untagged(args, with_hidden=True)):
        raise InvalidArguments(f"{tool.name}: send plain JSON. Only binary data may have a tag.")
    return input


def _find_outside_tool(name: str) -> OutsideTool:
    # An execution can use the cached policy, which costs no query. Admission refuses a call that
    # an old version has let through.
    is_in_execution = active_run.get(None) is not None
    return outside_tool(name, versions.cached() if is_in_execution else versions.current())


outside_workflow = CallWorkflow("outside", "/api/v1/calls", _find_outside_tool)
registration.register(registry.workflows, outside_workflow)
