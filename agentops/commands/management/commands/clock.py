from typing import Any

from agentops.commands.base import Base
from agentops.engine import clock


class Command(Base):
    help = "Wake the tasks that are due, and send live updates."

    def handle(self, **_: Any) -> None:
        clock.serve()
