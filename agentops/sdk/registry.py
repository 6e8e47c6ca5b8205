"""Finds the tools, workflows and MCP servers that this process knows, by name."""

from typing import Any, Final

from agentops.sdk.mcp_config import Upstream
from agentops.sdk.tools import Tool, registered_tools
from agentops.sdk.workflows import Workflow, registered_workflows

# `@tool` and `@workflow` add to these two dicts, so they are changed in place and never replaced.
tools: Final = registered_tools
workflows: Final = registered_workflows
# The MCP servers behind the gateway. They are read from their file when the apps are loaded.
upstreams: dict[str, Upstream] = {}


def declared_workflows() -> dict[str, Workflow]:
    """Return the apps' own workflows, sorted by name. The built-in ones are left out."""
    return {
        name: workflow for name, workflow in sorted(workflows.items()) if not workflow.is_built_in
    }


def find_tool(workflow: str, name: str) -> Tool[..., Any] | None:
    """Return the tool that has this name in the tasks of a workflow, if there is one."""
    return workflows[workflow].tool(name) if workflow in workflows else tools.get(name)


def related_tools(tool: Tool[..., Any]) -> set[str]:
    """Return the names of the tool, of its fallbacks, and of the tools that fall back on it."""
    chains = [(each, *each.fallbacks) for each in tools.values()]
    return {tool.name, *(each.name for chain in chains if tool in chain for each in chain)}
