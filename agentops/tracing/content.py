"""The parts of a span that users, models and tools wrote. They are left out unless asked for.

Even then they are redacted as in the trail, and a `sensitive` tool's are left out.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

from agentops.agents import recorded_requests
from agentops.agents.conversation import Message
from agentops.agents.offered_tools import ASK_PERSON, FINAL_ANSWER, safe_name
from agentops.guards.policy import versions
from agentops.guards.sensitive_tools import is_sensitive
from agentops.sdk import registry
from agentops.sdk.replies import Proposal, Reply
from agentops.sdk.values import Json
from agentops.tasks import audit_events, trace_settings
from agentops.tasks.models import Step, Task
from audit.models import Event
from audit.redact import MASK

# A collector refuses a request of more than a few megabytes.
MAX_ATTRIBUTE_CHARS = 64 * 1024
# Names the attributes that were left out or shortened because of their size.
TOO_LARGE = "agentops.too_large"

# An attribute that is None or "" is not sent.
Attributes = dict[str, str | int | float | Sequence[str] | None]


def of_error(event: Event) -> str | None:
    """Return the text of the event's error, which may quote arguments."""
    if not trace_settings.current().has_content or _is_hidden(event.tool):
        return None
    # A task's error repeats that of a step, whose tool it does not record.
    return event.text("error") if event.tool else None


def of_tool_call(event: Event) -> Attributes:
    """Return the arguments and the result in the event that ends a tool's step."""
    if not trace_settings.current().has_content or _is_hidden(event.tool):
        return {}
    names = {"input": "gen_ai.tool.call.arguments", "output": "gen_ai.tool.call.result"}
    return _as_attributes({names[key]: event.body[key] for key in names if key in event.body})


def of_model_call(task: Task, step: Step, reply: Reply) -> Attributes:
    """Return what the model was sent, and its reply."""
    if not (trace_settings.current().has_content and step.request):
        return {}
    request = recorded_requests.whole_request(task, step.position)
    messages = [*request.messages, Message("assistant", reply.text, calls=reply.proposals)]
    hidden = _sensitive_calls(call for message in messages for call in message.calls)
    unmasked = {
        "instructions": [{"type": "text", "content": request.instructions}],
        "messages": [_in_conventions_form(message, hidden) for message in messages],
    }
    shown = audit_events.redacted(task, unmasked)
    *sent, answer = shown["messages"]
    latest = _latest_that_fit(sent)
    values = {
        "gen_ai.system_instructions": shown["instructions"],
        "gen_ai.input.messages": latest,
        "gen_ai.output.messages": [answer | {"finish_reason": finish_reason(reply)}],
    }
    return _as_attributes(values, ["gen_ai.input.messages"] if len(latest) < len(sent) else [])


def finish_reason(reply: Reply) -> str:
    """Return why a reply ended, in the conventions' words. One that is no use is an error."""
    if reply.flaws:
        return "error"
    return "tool_call" if reply.proposals else "stop"


def _is_hidden(name: str) -> bool:
    """Whether a call's values may be those of a sensitive tool.

    They may if this process does not know the tool, as in a deploy, or if it is a plan.
    """
    if (tool := registry.tools.get(name)) is None:
        is_known = name.startswith("run.") or versions.current().policy.declaration_of(name)
        return not is_known or is_sensitive(name)
    return tool.steers or any(is_sensitive(each.name) for each in (tool, *tool.fallbacks))


def _sensitive_calls(calls: Iterable[Proposal]) -> set[str]:
    """Return the ids of the calls of sensitive tools."""
    listed = list(calls)
    # A model knows a tool by a name that may have been made safe for its provider.
    own_names = {safe_name(name): name for name in registry.tools}
    names = {call.tool for call in listed} - {ASK_PERSON, FINAL_ANSWER}
    tools = {name for name in names if _is_hidden(own_names.get(name, name))}
    return {call.id for call in listed if call.tool in tools}


def _in_conventions_form(message: Message, hidden: set[str]) -> Json:
    parts: list[dict[str, Json]] = []
    if message.answers:
        response = MASK if message.answers in hidden else _parsed(message.text)
        parts.append({"type": "tool_call_response", "id": message.answers, "response": response})
    elif message.text:
        parts.append({"type": "text", "content": message.text})
    for call in message.calls:
        arguments = MASK if call.id in hidden else call.args
        parts.append(
            {"type": "tool_call", "id": call.id, "name": call.tool, "arguments": arguments}
        )
    return {"role": message.role, "parts": parts}


def _parsed(result: str) -> Json:
    """Return a result as JSON if it is that, so that its values can be masked by their names."""
    with suppress(ValueError, RecursionError):
        return json.loads(result)
    return result


def _latest_that_fit(messages: list[Json]) -> list[Json]:
    room = MAX_ATTRIBUTE_CHARS
    for count, message in enumerate(reversed(messages)):
        # With the comma and the space, or the two brackets.
        room -= len(json.dumps(message)) + 2
        if room < 0:
            return messages[len(messages) - count :]
    return messages


def _as_attributes(values: Mapping[str, Json], shortened: Sequence[str] = ()) -> Attributes:
    """Return each value as JSON. One that is too large is left out, as a part would not parse."""
    texts = {name: json.dumps(value) for name, value in values.items()}
    too_large = [name for name, text in texts.items() if len(text) > MAX_ATTRIBUTE_CHARS]
    attributes: Attributes = {name: text for name, text in texts.items() if name not in too_large}
    attributes[TOO_LARGE] = [*too_large, *shortened] or None
    return attributes
