"""Serves the MCP protocol at /mcp. It keeps no sessions, so any web process can answer.

A `tools/call` request goes through these steps. `agentops.agents.mcp_gateway` has the rules.

1. Authenticate the caller, and count the request against their rate limit.
2. Submit the call as a task, or find the earlier call that the status tool asks about.
3. Wait up to WAIT_SECONDS for the call to end.
4. Check the token again, and answer with the result or with what the call is waiting for.
"""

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
from agentops.api.auth import caller_for_header
from agentops.api.errors import NO_TOKEN, response_for, send_response
from agentops.api.long_polling import run_in_thread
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
    """Answer one ASGI request to /mcp."""
    headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in scope["headers"]}
    address, _ = scope.get("client") or ("", 0)
    authorization = headers.get("authorization", "")
    try:
        caller = await run_in_thread(partial(_authenticate, authorization, address))
    except Exception as error:
        await send_response(send, response_for(error))
        return
    list_tools, call_tool = partial(_list_tools, caller), partial(_call_tool, caller, headers)
    server = Server("AgentOps", on_list_tools=list_tools, on_call_tool=call_tool)
    manager = StreamableHTTPSessionManager(server, json_response=True, stateless=True)
    async with manager.run():
        await manager.handle_request(scope, receive, send)


def _authenticate(authorization: str, address: str) -> Caller:
    caller = caller_for_header(authorization)
    throttling.count_request(caller, address)
    if caller is None:
        raise AuthenticationError
    caller.require(Permission.SUBMIT)
    return caller


async def _list_tools(caller: Caller, context: Context, params: Any) -> types.ListToolsResult:
    tools = [*await run_in_thread(partial(handlers.list_tools, caller)), STATUS_TOOL]
    return types.ListToolsResult.model_validate({"tools": tools})


async def _call_tool(
    caller: Caller, headers: dict[str, str], context: Context, params: types.CallToolRequestParams
) -> types.CallToolResult:
    arguments = params.arguments or {}
    try:
        if params.name == STATUS_TOOL["name"]:
            id, is_repeat = _parse_call_id(arguments.get("id")), False
            wait_while = OPEN_STATUSES
        else:
            id, is_repeat = await _submit(caller, headers, context, params.name, arguments)
            # If the call needs a person, the agent hears of that at once.
            wait_while = {Status.QUEUED, Status.RUNNING}
        call = await long_polling.until(
            partial(call_status.find_call, caller, id),
            lambda call: call.status not in wait_while,
            WAIT_SECONDS,
        )
        authorization = headers.get("authorization", "")
        result = await run_in_thread(partial(_result_for, authorization, call, is_repeat))
    except (ValidationError, PermissionDenied, NotFound) as error:
        result = results.for_error(explain(error))
    return types.CallToolResult.model_validate(result)


async def _submit(
    caller: Caller, headers: dict[str, str], context: Context, tool: str, arguments: dict[str, Json]
) -> tuple[UUID, bool]:
    """Submit a call. Return its id, and whether an earlier request had submitted it."""
    meta = dict[str, Any](context.meta or {})
    key = str(meta.get("agentops/idempotency_key", ""))
    conversation = str(meta.get("agentops/conversation", headers.get("agentops-conversation", "")))
    return await run_in_thread(
        partial(handlers.submit_call, caller, tool, arguments, key=key, conversation=conversation)
    )


def _result_for(authorization: str, call: OutsideCall, is_repeat: bool) -> Json:
    # The token may have been revoked during the wait, or its user taken out of the team.
    if (caller := caller_for_header(authorization)) is None:
        raise PermissionDenied(NO_TOKEN)
    if call.task.team and call.task.team not in caller.visible_teams:
        raise NotFound("There is no such call.")
    is_upstream = call.task.tool not in exposed_app_tools()
    return results.for_call(call, is_repeat=is_repeat, is_upstream=is_upstream)


def _parse_call_id(given: Json) -> UUID:
    try:
        return UUID(str(given).strip())
    except ValueError:
        raise NotFound("There is no such call.") from None
