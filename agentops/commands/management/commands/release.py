from argparse import ArgumentParser
from typing import Any

from agentops.commands.base import AgentOpsCommand
from agentops.guards import kill_switch
from audit.actors import SERVER


class Command(AgentOpsCommand):
    help = "Release the kill switch. Needs only PostgreSQL."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--reason", required=True)
        parser.add_argument("--trip", help="as `halt` printed it; a later trip then stays in force")

    def handle(self, *, reason: str, trip: str | None, **_: Any) -> None:
        released = kill_switch.release(SERVER, reason, trip=trip)
        self.say("Released. Held tasks will go on." if released else "The switch was not tripped.")
