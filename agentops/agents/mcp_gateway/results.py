"""Writes the MCP result that a client gets for its call, whether the call is over or not.

A result has two forms, `content` and `structuredContent`, and many clients show their model only
one of them. So whatever the gateway has to say goes into both. The gateway offers no
`outputSchema`, so a client has nothing that the added key could break.
"""

from contextlib import suppress

from agentops.agents.outside.call_status import OPEN_STATUSES, OutsideCall, Status
from agentops.sdk import registry
from agentops.sdk.values import Json, as_text
from agentops.sdk.values.tags import untagged
from audit.text import storable

STATUS_TOOL = "agentops_status"
# The argument that makes a call distinct from an earlier one.
KEY_ARGUMENT = "agentops_idempotency_key"
# In `structuredContent`.
REMARKS_KEY = "agentops_remarks"
# In the `_meta` of a stored result.
NEW_CONNECTION_KEY = "agentops/new_connection"

REPEAT = (
    "This is a repeat: the same call was made before, so it was not made again, and this is what "
    f"came of the first. To make it again, give a new {KEY_ARGUMENT}."
)
REPEAT_OF_OPEN_CALL = (
    "This is a repeat: the same call was sent before and is not over, so there is no second call."
)
STATE_MAY_BE_LOST = (
    "This call used a new connection to its server. Whatever the server kept from earlier calls "
    "of this conversation, such as an open page, may be gone."
)


def for_call(call: OutsideCall, *, is_repeat: bool, is_upstream: bool) -> Json:
    """Return the MCP result for a call, finished or not."""
    id, status = str(call.task.pk), call.status
    summary = {"id": id, "status": status.value, "url": call.url, "repeat": is_repeat}
    remarks = []
    if is_repeat:
        remarks.append(REPEAT_OF_OPEN_CALL if status in OPEN_STATUSES else REPEAT)
    if call.is_edited:
        remarks.append(f"A reviewer changed the arguments to {as_text(untagged(call.args))}")
    if status == Status.SUCCEEDED:
        result = _as_mcp_result(_plain_result(call), is_upstream)
        remarks += [f"The reviewer's comment: {comment}" for comment in call.comments]
        if call.detail:
            remarks.append(call.detail)
        if used_a_new_connection(result):
            remarks.append(STATE_MAY_BE_LOST)
    else:
        is_error = status not in (Status.PENDING, Status.QUEUED, Status.RUNNING)
        result = {"content": [], "structuredContent": summary, "isError": is_error}
        remarks.insert(0, f"The call is {status.replace('_', ' ')}. {call.detail}")
        if status in OPEN_STATUSES:
            remarks.append(
                f'Do not send it again. Call {STATUS_TOOL} with the id "{id}" for its result. '
                f"A person can see it at {call.url}"
            )
    return _with_remarks(result, remarks) | {"_meta": {"agentops": summary}}


def for_error(problem: str) -> Json:
    """Return the MCP result for a request that made no call."""
    return {"content": _text_blocks(problem), "isError": True}


def used_a_new_connection(result: Json) -> bool:
    """Return whether this result came over another connection than its conversation's last."""
    return bool((result.get("_meta") or {}).get(NEW_CONNECTION_KEY))


def _plain_result(call: OutsideCall) -> Json:
    """Return the result without its tags, which hold excluded fields and private attributes."""
    tool = registry.tools.get(call.step.tool) if call.step else None
    return tool.signature.plain_result(call.result) if tool else call.result


def _as_mcp_result(result: Json, is_upstream: bool) -> Json:
    # Imported late, because importing mcp takes a second.
    from mcp import types

    # An upstream's result is in MCP's own form, unless an operator has supplied it.
    with suppress(ValueError):
        if is_upstream and types.CallToolResult.model_validate(result):
            kept = dict(result)
            if not kept["content"] and kept.get("structuredContent") is not None:
                # Otherwise a client that reads only `content` would show no result.
                kept["content"] = _text_blocks(as_text(kept["structuredContent"]))
            return kept
    return {"content": _text_blocks(as_text(result)), "structuredContent": {"result": result}}


def _with_remarks(result: Json, remarks: list[str]) -> Json:
    if not remarks:
        return result
    remarks = [storable(remark) for remark in remarks]
    remarked = result | {"content": result["content"] + _text_blocks(*remarks)}
    # A result without this form gets none, because some clients would then drop its content.
    if (structured := result.get("structuredContent")) is not None:
        if not isinstance(structured, dict) or REMARKS_KEY in structured:
            structured = {"result": structured}
        # First, so that they are kept by a client that cuts a long result short.
        remarked["structuredContent"] = {REMARKS_KEY: remarks} | structured
    return remarked


def _text_blocks(*texts: str) -> list[Json]:
    return [{"type": "text", "text": storable(text)} for text in texts if text]
