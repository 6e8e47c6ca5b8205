from typing import Any

from agentops.agents.mcp_gateway import upstream_tools
from agentops.agents.outside.workflow import CallWorkflow
from agentops.sdk import registry
from agentops.sdk.tools import Tool


def exposed_app_tools() -> dict[str, Tool[..., Any]]:
    return {name: tool for name, tool in registry.tools.items() if tool.options.get("mcp")}


mcp_workflow = CallWorkflow(
    "mcp", "/mcp", lambda name: exposed_app_tools().get(name) or upstream_tools.tool(name)
)
