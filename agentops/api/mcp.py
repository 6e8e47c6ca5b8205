"""Serves the MCP protocol at /mcp. It keeps no sessions, so any web process can answer.

A `tools/call` request goes through these steps. `agentops.agents.mcp_gateway` has the rules.

1. Authenticate the caller, and count the request against their rate limit.
2. Submit the call as a task, or find the earlier call that the status tool asks about.
3. Wait up to WAIT_SECONDS for the call to end.
4. Check the token again, and answer with the result or with what the call is waiting for.

Django does not serve these requests, so all blocking code goes through `_run_in_thread`.
"""

import asyncio
import math
import time
from collections.abc import Callable, Set
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar
from uuid import UUID

from asgiref.sync import sync_to_async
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
from agentops.api import throttling
from agentops.api.auth import caller_for_header
from agentops.api.errors import NO_TOKEN, response_for, send_response
from agentops.api.scheduler import current_queue
from agentops.api.task_watcher import TaskWatcher, version_of
from agentops.db.connections import connection_scope
from agentops.exceptions import NotFound, explain
from agentops.sdk.values import Json
from agentops.tasks.models import Task

# Some clients give up after five seconds.
WAIT_SECONDS = 4
# Most calls through the gateway are over before the clock has announced them. So their tasks are
# also checked after each of these pauses, in seconds.
FIRST_PAUSES = (0.03, 0.03, 0.05, 0.1, 0.1)
# Work that takes longer is probably waiting for an MCP server, and gives up its permit.
MAX_PERMIT_SECONDS = 1
MAX_THREADS = 32
STATUS_TOOL = {
    "name": results.STATUS_TOOL,
    "description": "The result of a call that was not over yet. It waits a few seconds for one.",
    "inputSchema": {"type": "object", "properties": {"id": {"type": "string"}}, "required": ["id"]},
    "annotations": {"readOnlyHint": True},
}
Context = ServerRequestContext[Any]
Result = TypeVar("Result")

_threads = ThreadPoolExecutor(MAX_THREADS, "gateway")


async def serve(scope: Any, receive: Any, send: Any, watcher: TaskWatcher) -> None:
    """Answer one ASGI request to /mcp."""
    headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in scope["headers"]}
    address, _ = scope.get("client") or ("", 0)
    authorization = headers.get("authorization", "")
    try:
        caller = await _run_in_thread(partial(_authenticate, authorization, address))
    except Exception as error:
        await send_response(send, response_for(error))
        return
    list_tools = partial(_list_tools, caller)
    call_tool = partial(_call_tool, caller, headers, watcher)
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
    tools = [*await _run_in_thread(partial(handlers.list_tools, caller)), STATUS_TOOL]
    return types.ListToolsResult.model_validate({"tools": tools})


async def _call_tool(
    caller: Caller,
    headers: dict[str, str],
    watcher: TaskWatcher,
    context: Context,
    params: types.CallToolRequestParams,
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
        call = await _wait_for_call(watcher, caller, id, wait_while)
        authorization = headers.get("authorization", "")
        result = await _run_in_thread(partial(_result_for, authorization, call, is_repeat))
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
    return await _run_in_thread(
        partial(handlers.submit_call, caller, tool, arguments, key=key, conversation=conversation)
    )


async def _wait_for_call(
    watcher: TaskWatcher, caller: Caller, id: UUID, wait_while: Set[Status]
) -> OutsideCall:
    """Return the call once it has another status than these, or as it is after WAIT_SECONDS."""
    give_up_at = time.monotonic() + WAIT_SECONDS
    while True:
        call = await _run_in_thread(partial(call_status.find_call, caller, id))
        if call.status not in wait_while or time.monotonic() >= give_up_at:
            return call
        await _wait_for_change(watcher, call.task, give_up_at)


async def _wait_for_change(watcher: TaskWatcher, task: Task, give_up_at: float) -> None:
    changed = asyncio.ensure_future(watcher.wait_for_change(task.pk, version_of(task)))
    try:
        for pause in (*FIRST_PAUSES, math.inf):
            await asyncio.wait([changed], timeout=min(pause, give_up_at - time.monotonic()))
            if changed.done():
                return
            watcher.check_soon([task.pk])
    finally:
        changed.cancel()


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


async def _run_in_thread(work: Callable[[], Result]) -> Result:
    """Run blocking code in a thread, once the scheduler has a permit for the user."""
    in_thread = sync_to_async(connection_scope()(work), thread_sensitive=False, executor=_threads)
    async with current_queue.get().permit():
        running = asyncio.ensure_future(in_thread())
        await asyncio.wait([running], timeout=MAX_PERMIT_SECONDS)
    return await running
