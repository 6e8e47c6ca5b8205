from importlib import import_module

from django.apps import AppConfig


class AgentsConfig(AppConfig):
    name = "agentops.agents"

    def ready(self) -> None:
        """Register the two built-in workflows that run an outside agent's call."""
        import_module("agentops.agents.outside.workflow")
        import_module("agentops.agents.mcp_gateway.workflow")
