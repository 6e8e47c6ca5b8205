from argparse import ArgumentParser
from typing import Any

from agentops.commands.base import Base
from agentops.guards import kill_switch
from audit.actors import SERVER


class Command(Base):
    help = "Release the kill switch. Needs only PostgreSQL."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--reason", required=True)

    def handle(self, *, reason: str, **_: Any) -> None:
        released = kill_switch.release(SERVER, reason)
        self.say("Released. Held tasks will go on." if released else "The switch was not tripped.")
