"""Gates the tools of the OpenAI Agents SDK. A run waits inside its tool call."""

import inspect
import json
import weakref
from copy import copy, deepcopy
from typing import Any
from uuid import uuid4

import jsonschema
from agents import FunctionTool
from agents.function_schema import function_schema
from agents.tool import (
    maybe_invoke_function_tool_failure_error_function,
    set_function_tool_failure_error_function,
)
from agents.tool_context import ToolContext

from agentops_gate.calls import Call, Proposal
from agentops_gate.errors import GateError, NotDone, Refused
from agentops_gate.functions import require_finished, yields
from agentops_gate.gate import Gate

# By the id of a run's usage, which is the one object that all of its calls share.
_conversations: dict[int, str] = {}


def gated(gate: Gate, tools: list[FunctionTool]) -> list[Any]:
    """Return copies of the tools that ask the gate before they run."""
    return [_gate_tool(gate, tool) for tool in tools]


def _gate_tool(gate: Gate, tool: FunctionTool) -> FunctionTool:
    if not isinstance(tool, FunctionTool):
        raise TypeError(f"Only a function tool can be gated; got a {type(tool).__name__}.")
    # There is none for a tool that was not made by `function_tool`.
    function = getattr(tool, "__wrapped__", None)
    if yields(function):
        raise TypeError(f"{tool.name} yields, and the SDK would never run its code.")
    schema = None
    if inspect.isfunction(function):
        schema = function_schema(function, use_docstring_info=False, strict_json_schema=False)
    # Without this, an error would come back as text, and be reported as a result.
    raising_tool = set_function_tool_failure_error_function(copy(tool), None)

    def validated(args: Any) -> dict[str, Any]:
        """Return the arguments with their defaults. Raises NotDone if they do not fit."""
        try:
            jsonschema.validate(args, tool.params_json_schema)
        except jsonschema.ValidationError as error:
            raise NotDone(f"The arguments do not fit: {error.message}") from None
        declared = tool.params_json_schema.get("properties", {})
        defaults = {name: arg["default"] for name, arg in declared.items() if "default" in arg}
        complete = defaults | dict(args)
        # The SDK checks more than the JSON schema says, but only after the go-ahead is claimed.
        try:
            if schema:
                schema.params_pydantic_model(**deepcopy(complete))
        except ValueError as error:
            raise NotDone(f"The arguments do not fit: {error}") from None
        return complete

    async def invoke(context: ToolContext[Any], arguments: str) -> Any:
        async def execute(call: Call) -> Any:
            approved = json.dumps(validated(call.args))
            return require_finished(await raising_tool.on_invoke_tool(context, approved))

        try:
            args = validated(json.loads(arguments or "{}"))
            conversation = _conversation_name(context)
            proposal = Proposal(tool.name, args, context={"conversation": conversation})
            outcome = await gate.acall(proposal, execute)
        except (Refused, NotDone) as error:
            # The model reads this, and its run goes on.
            return str(error)
        except GateError:
            raise
        except Exception as error:
            message = await maybe_invoke_function_tool_failure_error_function(
                function_tool=tool, context=context, error=error
            )
            if message is None:
                raise
            return message
        remarks = outcome.call.remarks
        return "\n".join([*remarks, str(outcome.value)]) if remarks else outcome.value

    gated_tool = copy(tool)
    gated_tool.on_invoke_tool = invoke
    return gated_tool


def _conversation_name(context: ToolContext[Any]) -> str:
    """Return the run's `group_id`, or else a name that is made up once for the run."""
    if context.run_config and context.run_config.group_id:
        return context.run_config.group_id
    if (run := id(context.usage)) not in _conversations:
        _conversations[run] = f"run-{uuid4().hex[:12]}"
        weakref.finalize(context.usage, _conversations.pop, run)
    return _conversations[run]
