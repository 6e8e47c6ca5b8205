"""The MCP gateway's protocol. It keeps no sessions, so any web process can answer."""

from contextlib import suppress
from functools import partial
from typing import Any
from uuid import UUID

from asgiref.sync import ThreadSensitiveContext
from django.core.exceptions import PermissionDenied, ValidationError
from django.http import Http404
from mcp import types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from ninja.errors import AuthenticationError

from agentops.accounts.callers import Caller, Permission
from agentops.agents.outside import gateway, standing
from agentops.agents.outside.standing import OPEN, Standing, Status
from agentops.agents.outside.workflows import marked_tools
from agentops.api import polling, rate
from agentops.api.problems import answer_to, send_problem
from agentops.api.wire import caller_with
from agentops.sdk.values import Json, as_text
from approvals.decisions import as_told
from audit.text import storable

# Some clients give up after five seconds.
WAIT_SECONDS = 4
STATUS_TOOL = {
    "name": "agentops_status",
    "description": "The result of a call that was not over yet. It waits a few seconds for one.",
    "inputSchema": {"type": "object", "properties": {"id": {"type": "string"}}, "required": ["id"]},
    "annotations": {"readOnlyHint": True},
}
REPEAT = (
    "This is a repeat: the same call was made before, so it was not made again, and this is what "
    f"came of the first. To make it again, give a new {gateway.KEY}."
)
Context = ServerRequestContext[Any]


async def serve(scope: Any, receive: Any, send: Any) -> None:
    headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in scope["headers"]}
    address, _ = scope.get("client") or ("", 0)
    # Or all requests would share one thread for the database.
    async with ThreadSensitiveContext():
        try:
            caller = await polling.read(partial(_caller, headers.get("authorization", ""), address))
        except Exception as error:
            await send_problem(send, answer_to(error))
            return
        answer = partial(_call_tool, caller, headers.get("agentops-conversation", ""))
        server = Server("AgentOps", on_list_tools=_list_tools, on_call_tool=answer)
        manager = StreamableHTTPSessionManager(server, json_response=True, stateless=True)
        async with manager.run():
            await manager.handle_request(scope, receive, send)


def _caller(authorization: str, address: str) -> Caller:
    caller = caller_with(authorization)
    rate.count(caller, address)
    if caller is None:
        raise AuthenticationError
    caller.require(Permission.SUBMIT)
    return caller


async def _list_tools(context: Context, params: Any) -> types.ListToolsResult:
    tools = [*await polling.read(gateway.offered), STATUS_TOOL]
    return types.ListToolsResult.model_validate({"tools": tools})


async def _call_tool(
    caller: Caller, conversation: str, context: Context, params: types.CallToolRequestParams
) -> types.CallToolResult:
    args, meta = params.arguments or {}, dict[str, Any](context.meta or {})
    try:
        if params.name == STATUS_TOOL["name"]:
            id, is_repeat, waiting = _id(args.get("id")), False, OPEN
        else:
            options = {
                "key": str(meta.get("agentops/idempotency_key", "")),
                "conversation": str(meta.get("agentops/conversation", conversation)),
            }
            calling = partial(gateway.call, caller, params.name, args, **options)
            (id, is_repeat), waiting = await polling.read(calling), {Status.QUEUED, Status.RUNNING}
        look = partial(standing.of, caller, id)
        found = await polling.until(look, lambda found: found.status not in waiting, WAIT_SECONDS)
        told = await polling.read(partial(_told, found, is_repeat))
    except (ValidationError, PermissionDenied, Http404) as error:
        problem = as_told(error)
        told = {"content": _text(problem), "isError": True}
    return types.CallToolResult.model_validate(told)


def _told(found: Standing, is_repeat: bool) -> Json:
    id, status = str(found.task.pk), found.status
    about = {"id": id, "status": status.value, "url": found.url, "repeat": is_repeat}
    remarks = [REPEAT] * (is_repeat and status not in OPEN)
    remarks += [f"A reviewer changed the arguments to {as_text(found.args)}"] * found.is_edited
    if status == Status.SUCCEEDED:
        remarks += [f"The reviewer's comment: {comment}" for comment in found.comments]
        told = _result(found)
        told["content"] = told["content"] + _text(*remarks, found.detail)
    else:
        follow = (
            f'Do not send it again. Call {STATUS_TOOL["name"]} with the id "{id}" for its result.'
        )
        standing = f"The call is {status.replace('_', ' ')}. {found.detail}"
        remarks += [f"{follow} A person can see it at {found.url}"] * (status in OPEN)
        told = {"content": _text(standing, *remarks), "structuredContent": about}
        told["isError"] = status not in (Status.PENDING, Status.QUEUED, Status.RUNNING)
    return told | {"_meta": {"agentops": about}}


def _result(found: Standing) -> Json:
    result = found.result
    # An upstream's result is in MCP's own form, unless an operator has supplied it.
    with suppress(ValueError):
        if found.task.tool not in marked_tools() and types.CallToolResult.model_validate(result):
            return dict(result)
    return {"content": _text(as_text(result)), "structuredContent": {"result": result}}


def _text(*texts: str) -> list[Json]:
    return [{"type": "text", "text": storable(text)} for text in texts if text]


def _id(given: Json) -> UUID:
    try:
        return UUID(str(given).strip())
    except ValueError:
        raise Http404("There is no such call.") from None
