"""The built-in workflow "mcp", whose task is one call that was sent to the gateway."""

from typing import Any

from agentops.agents.mcp_gateway import upstream_tools
from agentops.agents.outside.workflow import CallWorkflow
from agentops.sdk import registration, registry
from agentops.sdk.tools import Tool


def exposed_app_tools() -> dict[str, Tool[..., Any]]:
    """Return the app's own tools that are declared with `mcp=True`, by name."""
    return {name: tool for name, tool in registry.tools.items() if tool.options.get("mcp")}


def _find_tool(name: str) -> Tool[..., Any] | None:
    return exposed_app_tools().get(name) or upstream_tools.find_tool(name)


mcp_workflow = CallWorkflow("mcp", "/mcp", _find_tool)
registration.register(registry.workflows, mcp_workflow)
