"""Handles an MCP client's two requests: list the tools, and call one.

Clients and models send a call again when its answer is slow, and it must not run twice:

1. A call with an idempotency key gets the task that the key has made before, if there is one.
2. A call without a key is a repeat if the same token has the same call open.
3. A write is also a repeat if the same call ended within `REPEAT_WINDOW`.
4. Any other call becomes a new task.
"""

import secrets
from datetime import timedelta
from typing import Any
from uuid import UUID

from django.core.exceptions import ValidationError
from django.db import transaction
from django.db.models import Q

from agentops.accounts.callers import Caller, Permission
from agentops.agents.mcp_gateway import upstream_tools
from agentops.agents.mcp_gateway.results import KEY_ARGUMENT
from agentops.agents.mcp_gateway.workflow import exposed_app_tools, mcp_workflow
from agentops.agents.models import UpstreamTool
from agentops.agents.offered_tools import OfferedTool
from agentops.db import advisory_locks
from agentops.sdk import registry
from agentops.sdk.errors import Transient
from agentops.sdk.mcp_config import server_of
from agentops.sdk.tools import Tool
from agentops.sdk.values import Json
from agentops.tasks import ownership
from agentops.tasks.models import Task
from agentops.tasks.submit import request_digest, submit
from audit.now import Now

REPEAT_WINDOW = timedelta(minutes=10)
# A token's calls are one conversation until it is silent for this long.
CONVERSATION_GAP = timedelta(minutes=10)
# Of an upstream tool's definition.
PARTS_PASSED_ON = ("title", "description", "inputSchema")
REASON_ARGUMENT = "agentops_reason"
# The gateway adds these to every tool that writes, and takes them out of each call.
GATEWAY_ARGUMENTS = {
    REASON_ARGUMENT: {
        "type": "string",
        "description": "Why you make this call, for whoever reviews it.",
    },
    KEY_ARGUMENT: {
        "type": "string",
        "description": "Leave it out, unless you mean to do the same thing a second time. "
        "Then give a value that you have not used before.",
    },
}


def list_tools(caller: Caller) -> list[Json]:
    """Return the tools that the caller may call, for their client's list.

    None has an output schema, because an answer may say that the call is pending, or add remarks.
    """
    definitions: dict[str, dict[str, Json]] = {}
    for name, tool in exposed_app_tools().items():
        offered = OfferedTool(tool.signature)
        definitions[name] = {"description": offered.description, "inputSchema": offered.schema}
    for row in upstream_tools.list_all():
        definitions[row.name] = {key: row.definition.get(key) for key in PARTS_PASSED_ON}
    return [
        _list_entry(name, definition)
        for name, definition in definitions.items()
        if ownership.may_call(caller, name)
    ]


def _list_entry(name: str, definition: dict[str, Json]) -> Json:
    tool = mcp_workflow.tool(name)
    is_read = tool is not None and tool.effect == "read"
    if not is_read:
        schema = definition["inputSchema"]
        schema["properties"] = (schema.get("properties") or {}) | GATEWAY_ARGUMENTS
    return {
        "name": upstream_tools.offered_name(name),
        **definition,
        "annotations": {"readOnlyHint": is_read},
    }


def submit_call(
    caller: Caller, name: str, given: dict[str, Json], *, key: str = "", conversation: str = ""
) -> tuple[UUID, bool]:
    """Submit a call. Return the id of its task, and whether an earlier request made that task."""
    caller.require(Permission.SUBMIT)
    args = {name: value for name, value in given.items() if name not in GATEWAY_ARGUMENTS}
    key = str(given.get(KEY_ARGUMENT) or key)
    ownership.require_may_call(caller, name)
    tool = _require_tool(name)
    # It may have been offered under a shorter name.
    ownership.require_may_call(caller, tool.name)
    draft = mcp_workflow.draft(tool, args, conversation, str(given.get(REASON_ARGUMENT) or ""))
    # The arguments include their defaults, so that spelling one out does not make another call.
    request = {
        "tool": tool.name,
        "args": tool.signature.input(args),
        "token": caller.actor.token_id,
    }
    digest = request_digest(mcp_workflow.name, request)
    with transaction.atomic():
        draft.conversation = conversation or _default_conversation(caller)
        if key:
            task = submit(
                caller, mcp_workflow.name, request, idempotency_key=f"mcp {key}", drafted=draft
            )
            return task.pk, task is not draft
        # At the first of two identical requests there is no row to lock yet.
        advisory_locks.acquire(digest)
        if earlier := _repeated_call(tool, draft, digest):
            return earlier.pk, True
        return submit(caller, mcp_workflow.name, request, drafted=draft).pk, False


def _repeated_call(tool: Tool[..., Any], draft: Task, digest: str) -> Task | None:
    """Return the earlier call that this one repeats, if there is one."""
    same = Task.objects.filter(fingerprint=draft.fingerprint, request_digest=digest)
    is_repeated = Q(finished_at=None)
    if tool.effect != "read":
        is_repeated |= Q(finished_at__gt=Now() - REPEAT_WINDOW)
    elif isinstance(tool, upstream_tools.ServerTool) and not tool.is_shared:
        # Another conversation reads from another connection, which may hold something else.
        is_repeated &= Q(conversation=draft.conversation)
    return same.filter(is_repeated).order_by("created_at").last()


def _require_tool(name: str) -> Tool[..., Any]:
    """Return the tool that has this name, or is offered under it. Raises ValidationError."""
    server = server_of(name)
    tool = _known_tool(name)
    if tool is None and server in registry.upstreams:
        try:
            upstream_tools.refresh(server)
        except Transient as error:
            raise ValidationError(f"Nothing was run, because {error}") from None
        tool = _known_tool(name)
    if tool is None:
        raise ValidationError(f"There is no tool {name[:100]!r}.")
    return tool


def _known_tool(name: str) -> Tool[..., Any] | None:
    """Look for the tool without asking any upstream server."""
    if tool := mcp_workflow.tool(name):
        return tool
    names = list(exposed_app_tools())
    if (server := server_of(name)) in registry.upstreams:
        names += UpstreamTool.objects.filter(server=server).values_list("name", flat=True)
    for own_name in names:
        if upstream_tools.offered_name(own_name) == name:
            return mcp_workflow.tool(own_name)
    return None


def _default_conversation(caller: Caller) -> str:
    """Return the conversation of a call that names none. Call it inside a transaction."""
    prefix = f"token-{caller.actor.token_id}-"
    # Without the lock, two first calls at once would start two conversations.
    advisory_locks.acquire(prefix)
    since = Now() - CONVERSATION_GAP
    # A call that has waited an hour for its approval goes on with its conversation when it ends.
    recent = Task.objects.filter(
        Q(created_at__gt=since) | Q(finished_at__gt=since),
        workflow=mcp_workflow.name,
        conversation__startswith=prefix,
    )
    latest = recent.order_by("-created_at").values_list("conversation", flat=True).first()
    return latest or prefix + secrets.token_hex(4)
