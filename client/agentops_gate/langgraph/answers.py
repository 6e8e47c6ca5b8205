"""A tool's answer as JSON, and back again when its node runs a second time."""

import json
from typing import Any

from langchain_core.messages import (
    ToolCall,
    ToolMessage,
    convert_to_messages,
    messages_from_dict,
    messages_to_dict,
)
from langgraph.types import Command

from agentops_gate.errors import GateError


def stored(answer: Any) -> Any:
    if isinstance(answer, ToolMessage):
        has_artifact = answer.artifact is not None
        return (
            {"content": answer.content, "artifact": answer.artifact}
            if has_artifact
            else answer.content
        )
    if not (isinstance(answer, Command) and isinstance(answer.update, dict | None)):
        return {"unrestorable": repr(answer)}
    if not isinstance(answer.goto or "", str):
        return {"unrestorable": repr(answer)}
    update = dict(answer.update or {})
    messages = messages_to_dict(convert_to_messages(update.pop("messages", [])))
    return {"update": update, "messages": messages, "goto": answer.goto, "graph": answer.graph}


def restored(call: ToolCall, value: Any) -> Any:
    """The value may also be what an operator has typed."""
    keys = set(value) if isinstance(value, dict) else set()
    if keys == {"unrestorable"}:
        raise GateError(f"{call['name']} has run, but its answer cannot be restored: {value}")
    if keys == {"content", "artifact"}:
        return message(call, **value)
    if keys == {"update", "messages", "goto", "graph"}:
        messages = {"messages": messages_from_dict(value["messages"])} if value["messages"] else {}
        return Command(update=value["update"] | messages, goto=value["goto"], graph=value["graph"])
    return message(call, value if isinstance(value, str | list) else json.dumps(value))


def message(call: ToolCall, content: Any, **more: Any) -> ToolMessage:
    return ToolMessage(content, name=call["name"], tool_call_id=call["id"], **more)
