"""The tools, workflows and MCP servers that this process knows, by name."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from agentops.sdk.mcp_config import Upstream
    from agentops.sdk.tools import Tool
    from agentops.sdk.workflows import Workflow

tools: "dict[str, Tool[..., Any]]" = {}
workflows: "dict[str, Workflow]" = {}
upstreams: "dict[str, Upstream]" = {}


def declared_workflows() -> "dict[str, Workflow]":
    """Those of the apps, by name."""
    return {name: each for name, each in sorted(workflows.items()) if not each.is_built_in}


def find_tool(workflow: str, name: str) -> "Tool[..., Any] | None":
    return workflows[workflow].tool(name) if workflow in workflows else tools.get(name)
