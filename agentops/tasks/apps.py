from django.apps import AppConfig

from agentops.sdk import files


class TasksConfig(AppConfig):
    name = "agentops.tasks"

    def ready(self) -> None:
        """Give the SDK its store for files."""
        # It imports models, which Django has only now loaded.
        from agentops.tasks.files.store import DatabaseStore

        files.store = DatabaseStore()
