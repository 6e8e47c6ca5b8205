from importlib import import_module

from django.apps import AppConfig


class HealthConfig(AppConfig):
    name = "agentops.health"

    def ready(self) -> None:
        # A stored alert can be read only once its wording has been imported.
        import_module("agentops.health.wording")
