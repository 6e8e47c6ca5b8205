"""What the MCP gateway offers, and how a call of it becomes a task, once."""

import secrets
from datetime import timedelta
from typing import Any
from uuid import UUID

from django.core.exceptions import ValidationError
from django.db import connection, transaction
from django.db.models import Q

from agentops.accounts.callers import Caller, Permission
from agentops.agents.offers import Offer
from agentops.agents.outside import upstream
from agentops.agents.outside.workflows import marked_tools, mcp
from agentops.sdk import registry
from agentops.sdk.errors import Transient
from agentops.sdk.tools import Tool
from agentops.sdk.upstreams import server_of
from agentops.sdk.values import Json
from agentops.tasks.models import Task
from agentops.tasks.submit import request_digest, submit
from audit.now import Now

REPEAT_WINDOW = timedelta(minutes=10)
# A token's calls are one conversation until it is silent for this long.
SILENCE = timedelta(minutes=10)
KEY, REASON = "agentops_idempotency_key", "agentops_reason"
OUR_ARGUMENTS = {
    REASON: {"type": "string", "description": "Why you make this call, for whoever reviews it."},
    KEY: {
        "type": "string",
        "description": "Leave it out, unless you mean to do the same thing a second time. "
        "Then give a value that you have not used before.",
    },
}


def offered() -> list[Json]:
    """None has an output schema, since the answer may be that the call is pending."""
    found: list[Json] = []
    for name, tool in marked_tools().items():
        offer = Offer(tool.signature)
        found.append({"name": name, "description": offer.description, "inputSchema": offer.schema})
    for listed in upstream.listing():
        kept = {key: listed.definition.get(key) for key in ("title", "description", "inputSchema")}
        found.append({"name": listed.name} | kept)
    for each in found:
        is_read = (known := mcp.tool(each["name"])) is not None and known.effect == "read"
        each["annotations"] = {"readOnlyHint": is_read}
        if not is_read:
            schema = each["inputSchema"]
            schema["properties"] = schema.get("properties", {}) | OUR_ARGUMENTS
    return found


def call(
    caller: Caller, name: str, given: dict[str, Json], *, key: str = "", conversation: str = ""
) -> tuple[UUID, bool]:
    """Returns the call's task, and whether an earlier request had made it."""
    caller.require(Permission.SUBMIT)
    args = {name: value for name, value in given.items() if name not in OUR_ARGUMENTS}
    key, tool = str(given.get(KEY) or key), _tool(name)
    drafted = mcp.draft(
        tool, args, conversation or _conversation(caller), str(given.get(REASON) or "")
    )
    # With its defaults, so that spelling one out does not make another call.
    request = {"tool": name, "args": tool.signature.input(args), "token": caller.actor.token_id}
    if key:
        task = submit(caller, mcp.name, request, idempotency_key=f"mcp {key}", drafted=drafted)
        return task.pk, task is not drafted
    is_wanted = Q(finished_at=None)
    if tool.effect != "read":
        is_wanted |= Q(finished_at__gt=Now() - REPEAT_WINDOW)
    same = {"fingerprint": drafted.fingerprint, "request_digest": request_digest(mcp.name, request)}
    with transaction.atomic(), connection.cursor() as cursor:
        # At the first of two requests there is no row to lock.
        cursor.execute("SELECT pg_advisory_xact_lock(hashtext(%s))", [same["request_digest"]])
        if earlier := Task.objects.filter(is_wanted, **same).order_by("created_at").last():
            return earlier.pk, True
        return submit(caller, mcp.name, request, drafted=drafted).pk, False


def _tool(name: str) -> Tool[..., Any]:
    try:
        if server_of(name) in registry.upstreams and not mcp.tool(name):
            upstream.refresh(server_of(name))
    except Transient as error:
        raise ValidationError(f"Nothing was run, because {error}") from None
    if tool := mcp.tool(name):
        return tool
    raise ValidationError(f"There is no tool {name[:100]!r}.")


def _conversation(caller: Caller) -> str:
    prefix = f"token-{caller.actor.token_id}-"
    lately = Task.objects.filter(created_at__gt=Now() - SILENCE, workflow=mcp.name)
    own = lately.filter(conversation__startswith=prefix).order_by("-created_at")
    return own.values_list("conversation", flat=True).first() or prefix + secrets.token_hex(4)
