"""What the MCP gateway offers, and how a call of it becomes a task, once."""

import secrets
from datetime import timedelta
from typing import Any
from uuid import UUID

from django.core.exceptions import ValidationError
from django.db import connection, transaction
from django.db.models import Q

from agentops.accounts.callers import Caller, Permission
from agentops.agents.mcp_gateway import upstream_tools
from agentops.agents.mcp_gateway.results import KEY
from agentops.agents.mcp_gateway.workflow import exposed_app_tools, mcp_workflow
from agentops.agents.models import UpstreamTool
from agentops.agents.offered_tools import OfferedTool
from agentops.sdk import registry
from agentops.sdk.errors import Transient
from agentops.sdk.mcp_config import server_of
from agentops.sdk.tools import Tool
from agentops.sdk.values import Json
from agentops.tasks.models import Task
from agentops.tasks.submit import request_digest, submit
from audit.now import Now

REPEAT_WINDOW = timedelta(minutes=10)
# A token's calls are one conversation until it is silent for this long.
SILENCE = timedelta(minutes=10)
REASON = "agentops_reason"
OUR_ARGUMENTS = {
    REASON: {"type": "string", "description": "Why you make this call, for whoever reviews it."},
    KEY: {
        "type": "string",
        "description": "Leave it out, unless you mean to do the same thing a second time. "
        "Then give a value that you have not used before.",
    },
}


def list_tools() -> list[Json]:
    """Return the tools for a client's list.

    None has an output schema, because an answer may say that the call is pending, or add remarks.
    """
    found: list[Json] = []
    for name, tool in exposed_app_tools().items():
        offer = OfferedTool(tool.signature)
        found.append({"name": name, "description": offer.description, "inputSchema": offer.schema})
    for listed in upstream_tools.listing():
        kept = {key: listed.definition.get(key) for key in ("title", "description", "inputSchema")}
        found.append({"name": listed.name} | kept)
    for each in found:
        is_read = (known := mcp_workflow.tool(each["name"])) is not None and known.effect == "read"
        each["annotations"] = {"readOnlyHint": is_read}
        if not is_read:
            schema = each["inputSchema"]
            schema["properties"] = (schema.get("properties") or {}) | OUR_ARGUMENTS
        each["name"] = upstream_tools.offered_name(each["name"])
    return found


def submit_call(
    caller: Caller, name: str, given: dict[str, Json], *, key: str = "", conversation: str = ""
) -> tuple[UUID, bool]:
    """Returns the call's task, and whether an earlier request had made it."""
    caller.require(Permission.SUBMIT)
    args = {name: value for name, value in given.items() if name not in OUR_ARGUMENTS}
    key, tool = str(given.get(KEY) or key), _tool(name)
    drafted = mcp_workflow.draft(tool, args, conversation, str(given.get(REASON) or ""))
    # With its defaults, so that spelling one out does not make another call.
    request = {
        "tool": tool.name,
        "args": tool.signature.input(args),
        "token": caller.actor.token_id,
    }
    digest = request_digest(mcp_workflow.name, request)
    with transaction.atomic():
        drafted.conversation = conversation or _conversation(caller)
        if key:
            task = submit(
                caller, mcp_workflow.name, request, idempotency_key=f"mcp {key}", drafted=drafted
            )
            return task.pk, task is not drafted
        _lock(digest)
        if earlier := _repeated_call(tool, drafted, digest):
            return earlier.pk, True
        return submit(caller, mcp_workflow.name, request, drafted=drafted).pk, False


def _repeated_call(tool: Tool[..., Any], drafted: Task, digest: str) -> Task | None:
    """Return the earlier call that this one repeats, if there is one."""
    same = Task.objects.filter(fingerprint=drafted.fingerprint, request_digest=digest)
    is_wanted = Q(finished_at=None)
    if tool.effect != "read":
        is_wanted |= Q(finished_at__gt=Now() - REPEAT_WINDOW)
    elif isinstance(tool, upstream_tools.ServerTool) and not tool.is_shared:
        # Another conversation reads from another connection, which may hold something else.
        is_wanted &= Q(conversation=drafted.conversation)
    return same.filter(is_wanted).order_by("created_at").last()


def _tool(name: str) -> Tool[..., Any]:
    """Return the tool that has this name, or is offered under it."""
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
    if tool := mcp_workflow.tool(name):
        return tool
    names = list(exposed_app_tools())
    if (server := server_of(name)) in registry.upstreams:
        names += UpstreamTool.objects.filter(server=server).values_list("name", flat=True)
    return next(
        (mcp_workflow.tool(each) for each in names if upstream_tools.offered_name(each) == name),
        None,
    )


def _conversation(caller: Caller) -> str:
    """Return the conversation of a call that names none. Call it inside a transaction."""
    prefix = f"token-{caller.actor.token_id}-"
    # Or two first calls at once would start two conversations.
    _lock(prefix)
    since = Now() - SILENCE
    # A call that has waited an hour for its approval goes on with its conversation when it ends.
    lately = Task.objects.filter(Q(created_at__gt=since) | Q(finished_at__gt=since))
    own = lately.filter(workflow=mcp_workflow.name, conversation__startswith=prefix).order_by(
        "-created_at"
    )
    return own.values_list("conversation", flat=True).first() or prefix + secrets.token_hex(4)


def _lock(name: str) -> None:
    """Lock a name until the transaction ends. At the first of two requests there is no row yet."""
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_advisory_xact_lock(hashtext(%s))", [name])
