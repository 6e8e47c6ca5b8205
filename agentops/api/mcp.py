"""The MCP gateway's protocol. It keeps no sessions, so any web process can answer."""

from functools import partial
from typing import Any
from uuid import UUID

from django.core.exceptions import PermissionDenied, ValidationError
from mcp import types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from ninja.errors import AuthenticationError

from agentops.accounts.callers import Caller, Permission
from agentops.agents.mcp_gateway import handlers, results
from agentops.agents.mcp_gateway.workflow import exposed_app_tools
from agentops.agents.outside import call_status
from agentops.agents.outside.call_status import OPEN_STATUSES, OutsideCall, Status
from agentops.api import long_polling, throttling
from agentops.api.errors import NO_TOKEN, response_for, send_response
from agentops.api.schemas import caller_with
from agentops.exceptions import NotFound, explain
from agentops.sdk.values import Json

# Some clients give up after five seconds.
WAIT_SECONDS = 4
STATUS_TOOL = {
    "name": results.STATUS_TOOL,
    "description": "The result of a call that was not over yet. It waits a few seconds for one.",
    "inputSchema": {"type": "object", "properties": {"id": {"type": "string"}}, "required": ["id"]},
    "annotations": {"readOnlyHint": True},
}
Context = ServerRequestContext[Any]


async def serve(scope: Any, receive: Any, send: Any) -> None:
    headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in scope["headers"]}
    address, _ = scope.get("client") or ("", 0)
    try:
        caller = await long_polling.read(
            partial(_caller, headers.get("authorization", ""), address)
        )
    except Exception as error:
        await send_response(send, response_for(error))
        return
    answer = partial(_call_tool, caller, headers)
    server = Server("AgentOps", on_list_tools=_list_tools, on_call_tool=answer)
    manager = StreamableHTTPSessionManager(server, json_response=True, stateless=True)
    async with manager.run():
        await manager.handle_request(scope, receive, send)


def _caller(authorization: str, address: str) -> Caller:
    caller = caller_with(authorization)
    throttling.count_request(caller, address)
    if caller is None:
        raise AuthenticationError
    caller.require(Permission.SUBMIT)
    return caller


async def _list_tools(context: Context, params: Any) -> types.ListToolsResult:
    tools = [*await long_polling.read(handlers.list_tools), STATUS_TOOL]
    return types.ListToolsResult.model_validate({"tools": tools})


async def _call_tool(
    caller: Caller, headers: dict[str, str], context: Context, params: types.CallToolRequestParams
) -> types.CallToolResult:
    args, meta = params.arguments or {}, dict[str, Any](context.meta or {})
    conversation = headers.get("agentops-conversation", "")
    try:
        if params.name == STATUS_TOOL["name"]:
            id, is_repeat, waiting = _id(args.get("id")), False, OPEN_STATUSES
        else:
            options = {
                "key": str(meta.get("agentops/idempotency_key", "")),
                "conversation": str(meta.get("agentops/conversation", conversation)),
            }
            calling = partial(handlers.submit_call, caller, params.name, args, **options)
            (id, is_repeat), waiting = (
                await long_polling.read(calling),
                {Status.QUEUED, Status.RUNNING},
            )
        look = partial(call_status.find_call, caller, id)
        found = await long_polling.until(
            look, lambda found: found.status not in waiting, WAIT_SECONDS
        )
        # The token may have been revoked during the wait.
        if await long_polling.read(partial(caller_with, headers.get("authorization", ""))) is None:
            raise PermissionDenied(NO_TOKEN)
        told = await long_polling.read(partial(_told, found, is_repeat))
    except (ValidationError, PermissionDenied, NotFound) as error:
        told = results.for_error(explain(error))
    return types.CallToolResult.model_validate(told)


def _told(found: OutsideCall, is_repeat: bool) -> Json:
    is_upstream = found.task.tool not in exposed_app_tools()
    return results.for_call(found, is_repeat=is_repeat, is_upstream=is_upstream)


def _id(given: Json) -> UUID:
    try:
        return UUID(str(given).strip())
    except ValueError:
        raise NotFound("There is no such call.") from None
