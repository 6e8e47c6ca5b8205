"""The `submit_plan` tool, to which an agent with `planning=True` hands its plan.

The tool itself does nothing. It exists so that the plan is a step, which is validated, reviewed and
stored like any other call. The agent's loop runs the plan once that step has succeeded.
"""

import json
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Annotated, Any

from pydantic import PlainValidator, WithJsonSchema

from agentops.agents.offered_tools import SUBMIT_PLAN, OfferedTool
from agentops.agents.plans import parser
from agentops.agents.plans.validation import result_schema
from agentops.sdk.summaries import MAX_SUMMARY_CHARS
from agentops.sdk.tools import Tool
from agentops.sdk.values import Json
from agentops.tasks.wording import Summary, TaskReason

# The label of the step in which a plan is submitted.
PLAN_STEP_LABEL = ":plan"
# The argument's title in the JSON schema. By this the console knows to show it as YAML.
PLAN_TITLE = "The plan"
HOW_TO_PLAN = f"""\
You call no tool yourself. Write one plan and hand it to {SUBMIT_PLAN}; you are then told \
its results,
and give your answer. A plan is {{"steps": [...]}}, and its steps run in order. A step has:
- id: a name such as first_invoice
- tool, and args: a tool from the list below, and its arguments
- because: your reason, for the person who may review the call
- when (if wanted): a CEL condition such as invoice.status == "open"; if false, the step is skipped
- optional (if wanted): true if the plan is to go on when the step fails
- repeat (if wanted): {{"until": a CEL condition, "every": "30s", "at_most": 10}}
- batch (if wanted): {{"over": "$id" of a list, "title": text}} calls the tool once for each item, \
with one review. In args, "$item" is then the item.
In args, "$id" is an earlier step's result and "$id.field" a part of it. "$$" is a dollar sign.
An amount is text in CEL, so compare double(invoice.total.amount).
A step that needs the result of a skipped step is skipped too. The tools:"""


class Planner(Tool[..., None]):
    """The `submit_plan` tool of one agent."""

    steers = True
    is_built_in = True

    def __init__(self, agent: str, tools: Sequence[Tool[..., Any]], is_reviewed: bool) -> None:
        self.tools = {tool.name: tool for tool in tools}

        # The model reads this docstring.
        def submit_plan(plan: Json) -> None:
            """Hand in the plan. If a reviewer sends it back, you are told why."""

        check = PlainValidator(lambda plan: parser.parse_plan(plan, self.tools, {}))
        shape = {"type": "object", "title": PLAN_TITLE, "additionalProperties": True}
        submit_plan.__annotations__["plan"] = Annotated[Json, check, WithJsonSchema(shape)]
        sensitive = TaskReason.PLANS_ARE_REVIEWED() if is_reviewed else False
        super().__init__(submit_plan, name=f"{agent}.plan", effect="read", sensitive=sensitive)

    def sentence(self, input: Mapping[str, Json]) -> str:
        """Return the summary of the step."""
        tools = ", ".join(step["tool"] for step in input["plan"]["steps"])
        room = MAX_SUMMARY_CHARS - len(Summary.FOLLOW_PLAN(tools=""))
        return Summary.FOLLOW_PLAN(tools=tools[:room])

    @cached_property
    def instructions(self) -> str:
        """What the model is told about plans, and about the tools that a plan may call."""
        return "\n".join([HOW_TO_PLAN, *map(_describe_tool, self.tools.values())])


def _describe_tool(tool: Tool[..., Any]) -> str:
    offered = OfferedTool(tool.signature)
    return json.dumps(
        {
            "tool": tool.name,
            "description": offered.description,
            "args": offered.schema,
            "result": result_schema(tool),
        }
    )
