from django.apps import AppConfig
from django.utils.module_loading import autodiscover_modules


class AuditConfig(AppConfig):
    name = "audit"

    def ready(self) -> None:
        """Import each app's `wording` module, so that every process can read a stored message."""
        autodiscover_modules("wording")
