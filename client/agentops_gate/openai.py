"""For the OpenAI Agents SDK. A run waits in its tool call, and its model is told of a refusal."""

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
    """Copies of the tools that ask the gate first."""
    return [_gated(gate, tool) for tool in tools]


def _gated(gate: Gate, tool: FunctionTool) -> FunctionTool:
    if not isinstance(tool, FunctionTool):
        raise TypeError(f"Only a function tool can be gated; got a {type(tool).__name__}.")
    # There is none for a tool that was not made by `function_tool`.
    function = getattr(tool, "__wrapped__", None)
    if yields(function):
        raise TypeError(f"{tool.name} yields, and the SDK would never run its code.")
    schema = None
    if inspect.isfunction(function):
        schema = function_schema(function, use_docstring_info=False, strict_json_schema=False)
    # Or an error would come back as text, and be reported as a result.
    raising = set_function_tool_failure_error_function(copy(tool), None)

    def validated(args: Any) -> dict[str, Any]:
        try:
            jsonschema.validate(args, tool.params_json_schema)
        except jsonschema.ValidationError as error:
            raise NotDone(f"The arguments do not fit: {error.message}") from None
        declared = tool.params_json_schema.get("properties", {})
        defaults = {name: each["default"] for name, each in declared.items() if "default" in each}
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
            return require_finished(await raising.on_invoke_tool(context, approved))

        try:
            args, where = validated(json.loads(arguments or "{}")), _conversation(context)
            proposal = Proposal(tool.name, args, context={"conversation": where})
            outcome = await gate.acall(proposal, execute)
        except (Refused, NotDone) as error:
            return str(error)
        except GateError:
            raise
        except Exception as error:
            told = await maybe_invoke_function_tool_failure_error_function(
                function_tool=tool, context=context, error=error
            )
            if told is None:
                raise
            return told
        remarks = outcome.call.remarks
        return "\n".join([*remarks, str(outcome.value)]) if remarks else outcome.value

    asking = copy(tool)
    asking.on_invoke_tool = invoke
    return asking


def _conversation(context: ToolContext[Any]) -> str:
    if context.run_config and context.run_config.group_id:
        return context.run_config.group_id
    if (run := id(context.usage)) not in _conversations:
        _conversations[run] = f"run-{uuid4().hex[:12]}"
        weakref.finalize(context.usage, _conversations.pop, run)
    return _conversations[run]
