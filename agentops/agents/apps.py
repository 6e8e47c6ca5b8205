from importlib import import_module

from django.apps import AppConfig


class AgentsConfig(AppConfig):
    name = "agentops.agents"

    def ready(self) -> None:
        import_module("agentops.agents.mcp_gateway.workflow")
