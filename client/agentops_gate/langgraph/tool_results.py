"""Turns what a LangChain tool returns into JSON, and back when its node runs a second time."""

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


def to_json(result: Any) -> Any:
    """Return a ToolMessage or a Command in the form that is reported to the server."""
    if isinstance(result, ToolMessage):
        if result.artifact is None:
            return result.content
        return {"content": result.content, "artifact": result.artifact}
    if not (isinstance(result, Command) and isinstance(result.update, dict | None)):
        return {"unrestorable": repr(result)}
    if not isinstance(result.goto or "", str):
        return {"unrestorable": repr(result)}
    update = dict(result.update or {})
    messages = messages_to_dict(convert_to_messages(update.pop("messages", [])))
    return {"update": update, "messages": messages, "goto": result.goto, "graph": result.graph}


def from_json(call: ToolCall, value: Any) -> Any:
    """Return the ToolMessage or Command for a stored value, which an operator may have typed."""
    keys = set(value) if isinstance(value, dict) else set()
    if keys == {"unrestorable"}:
        raise GateError(f"{call['name']} has run, but its answer cannot be restored: {value}")
    if keys == {"content", "artifact"}:
        return tool_message(call, **value)
    if keys == {"update", "messages", "goto", "graph"}:
        messages = {"messages": messages_from_dict(value["messages"])} if value["messages"] else {}
        return Command(update=value["update"] | messages, goto=value["goto"], graph=value["graph"])
    return tool_message(call, value if isinstance(value, str | list) else json.dumps(value))


def tool_message(call: ToolCall, content: Any, **more: Any) -> ToolMessage:
    """Return the message that answers this call."""
    return ToolMessage(content, name=call["name"], tool_call_id=call["id"], **more)
