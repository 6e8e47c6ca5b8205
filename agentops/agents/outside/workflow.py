"""The two workflows of one call. They differ in where the tool is."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any

from django.core.exceptions import ValidationError
from pydantic import Field

from agentops.guards import loops
from agentops.guards.declared_tools import DeclaredTool, OutsideTool
from agentops.guards.policy import versions
from agentops.sdk import registration, registry
from agentops.sdk.errors import InvalidArguments, why_invalid
from agentops.sdk.run import Run
from agentops.sdk.tools import Tool, active_run
from agentops.sdk.values import Json
from agentops.sdk.values.tags import has_tags, untagged
from agentops.sdk.workflows import Workflow
from agentops.tasks.models import Task

MAX_CONVERSATION_CHARS = 200
MAX_REASON_CHARS = 2000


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
    is_built_in = True

    def __init__(self, name: str, route: str, find: Callable[[str], Tool[..., Any] | None]) -> None:
        super().__init__(make_call, name=name)
        self._route, self._find = route, find
        registration.register(registry.workflows, self)

    def tool(self, name: str) -> Tool[..., Any] | None:
        return self._find(name)

    def accept(self, given: Mapping[str, Any]) -> dict[str, Json]:
        raise InvalidArguments(f"A task of {self.name} is started through {self._route}.")

    def draft(
        self,
        tool: Tool[..., Any],
        args: dict[str, Json],
        conversation: str,
        because: str = "",
        confidence: float | None = None,
    ) -> Task:
        if len(conversation) > MAX_CONVERSATION_CHARS:
            raise ValidationError(
                f"A conversation's name has up to {MAX_CONVERSATION_CHARS} characters."
            )
        claims = {"because": because[:MAX_REASON_CHARS], "confidence": confidence}
        try:
            fingerprint = loops.fingerprint(tool, _checked_input(tool, args))
            input = self.signature.input({"tool": tool.name, "args": args} | claims)
        except Exception as error:  # Also the app's own validators.
            raise ValidationError(why_invalid(error)) from None
        return Task(
            workflow=self.name,
            input=input,
            tool=tool.name,
            conversation=conversation,
            fingerprint=fingerprint,
            redact=sorted(tool.redact) if isinstance(tool, DeclaredTool) else [],
        )


def _checked_input(tool: Tool[..., Any], args: dict[str, Json]) -> dict[str, Json]:
    """Return the call's validated arguments. Raises InvalidArguments."""
    tool.signature.check_from_outside(args)
    input = tool.signature.input(args)
    # The task keeps the arguments without their tags, and those are what runs.
    if has_tags(args) and input != tool.signature.input(untagged(args, with_hidden=True)):
        raise InvalidArguments(f"{tool.name}: send plain JSON. Only binary data may have a tag.")
    return input


def _outside_tool(name: str) -> OutsideTool:
    # In a turn it costs no query, since admission refuses what an old version has let through.
    return OutsideTool(name, versions.cached() if active_run.get(None) else versions.current())


outside_workflow = CallWorkflow("outside", "/api/v1/calls", _outside_tool)
