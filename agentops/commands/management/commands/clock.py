from typing import Any

from agentops.commands.base import Base
from agentops.engine import clock
from agentops.site.apps import load_apps


class Command(Base):
    help = "Wake the tasks that are due, fire schedules, prune, and send live updates."

    def handle(self, **_: Any) -> None:
        load_apps()
        clock.serve()
