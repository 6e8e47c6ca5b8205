"""The built-in workflow "plan", which runs a plan that a user has submitted."""

from collections.abc import Callable, Mapping
from typing import Any

from django.utils.translation import gettext

from agentops.agents.plans import parser
from agentops.agents.plans.interpreter import PlanInterpreter
from agentops.exceptions import not_their_team
from agentops.sdk import registration, registry
from agentops.sdk.errors import InvalidArguments, Unstorable
from agentops.sdk.run import Run
from agentops.sdk.tools import Tool
from agentops.sdk.values import Json, storable
from agentops.sdk.workflows import Workflow
from agentops.sdk.yaml_reader import Mistakes
from agentops.tasks.errors import ErrorText

NAME = "plan"


def run_plan(run: Run, plan: Json, input: dict[str, Json] | None = None) -> Json:
    """Run a plan."""
    interpreter = PlanInterpreter(run, plan, input or {})
    interpreter.run_steps()
    try:
        return storable(interpreter.result())
    except Unstorable as error:
        run.degrade(ErrorText.PLAN_RESULT_NOT_STORED(cause=error))
        return None


def callable_tools(
    may_call: Callable[[str], bool] = lambda name: True,
) -> dict[str, Tool[..., Any]]:
    """Return the tools that a submitted plan may call, by name."""
    return {
        name: tool
        for name, tool in registry.tools.items()
        if not (tool.compensates or tool.is_built_in) and may_call(name)
    }


class PlanWorkflow(Workflow):
    """A workflow whose input is a plan, and the input of that plan."""

    is_built_in = True

    def accept(self, given: Mapping[str, Any]) -> dict[str, Json]:
        """Accept a plan that a task spawns. The gate denies any call of another team's tool."""
        return self.accept_from(given, lambda name: True)

    def accept_from(
        self, given: Mapping[str, Any], may_call: Callable[[str], bool]
    ) -> dict[str, Json]:
        """Return the task's input, with the plan in its stored form.

        The plan is parsed now and never again, so no deploy can change what it means. Raises
        InvalidArguments, or PermissionDenied for a tool that the submitter may not call.
        """

        def check_tool(name: str) -> None:
            if not may_call(name):
                raise not_their_team("tool", name)

        accepted = super().accept(given)
        input = accepted["input"] or {}
        try:
            stored_plan = parser.parse_plan(
                accepted["plan"], callable_tools(may_call), input, check_tool
            )
        except Mistakes as mistakes:
            raise InvalidArguments(str(mistakes)) from None
        except Unstorable as error:
            mistake = gettext("The plan cannot be stored: {error}.")
            raise InvalidArguments(mistake.format(error=error)) from None
        return {"plan": stored_plan, "input": input}

    def named_tools(self, input: Mapping[str, Json]) -> list[str]:
        return [step["tool"] for step in input["plan"]["steps"]]

    def title(self, input: Mapping[str, Json]) -> str:
        """Return the plan's name, if it has one."""
        return str(input["plan"].get("name", ""))


plan = PlanWorkflow(run_plan, name=NAME)
registration.register(registry.workflows, plan)
