"""The workflow that runs a submitted plan."""

from collections.abc import Mapping
from typing import Any

from agentops.agents.plans import parser
from agentops.agents.plans.interpreter import PlanInterpreter
from agentops.sdk import registration, registry
from agentops.sdk.errors import InvalidArguments, Unstorable
from agentops.sdk.run import Run
from agentops.sdk.tools import Tool
from agentops.sdk.values import Json, storable
from agentops.sdk.workflows import Workflow
from agentops.sdk.yaml_reader import Mistakes

NAME = "plan"


def run_plan(run: Run, plan: Json, input: dict[str, Json] | None = None) -> Json:
    """Run a plan."""
    following = PlanInterpreter.of(run, plan, input or {})
    following.follow()
    try:
        return storable(following.result())
    except Unstorable as error:
        run.degrade(f"The plan ran, but its result cannot be stored: {error}")
        return None


def callable_tools() -> dict[str, Tool[..., Any]]:
    return {n: t for n, t in registry.tools.items() if not (t.compensates or t.is_built_in)}


class PlanWorkflow(Workflow):
    is_built_in = True

    def accept(self, given: Mapping[str, Any]) -> dict[str, Json]:
        """A plan is checked now and never again, so no deploy can change what it means."""
        accepted = super().accept(given)
        input = accepted["input"] or {}
        try:
            return {
                "plan": parser.parse_plan(accepted["plan"], callable_tools(), input),
                "input": input,
            }
        except Mistakes as mistakes:
            raise InvalidArguments(str(mistakes)) from None
        except Unstorable as error:
            raise InvalidArguments(f"The plan cannot be stored: {error}.") from None


plan = PlanWorkflow(run_plan, name=NAME)
registration.register(registry.workflows, plan)
