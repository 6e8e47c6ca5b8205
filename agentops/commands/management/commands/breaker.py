from argparse import ArgumentParser
from typing import Any

from agentops.accounts.callers import THE_SERVER
from agentops.commands.base import Base
from agentops.guards import breakers, standings
from agentops.guards.models import Scope
from agentops.site.apps import load_apps

ACTIONS = {"trip": breakers.trip, "reset": breakers.reset}


class Command(Base):
    help = "List, trip and reset circuit breakers."

    def add_arguments(self, parser: ArgumentParser) -> None:
        verbs = parser.add_subparsers(dest="verb", required=True)
        verbs.add_parser("list", help="list the breakers, the open ones first")
        for name in ACTIONS:
            verb = verbs.add_parser(name, help=f"{name} the breaker of a tool or workflow")
            verb.add_argument("scope", choices=Scope.values)
            verb.add_argument("name")
            verb.add_argument("--reason", required=True)

    def handle(self, *, verb: str, scope: str = "", name: str = "", **options: Any) -> None:
        load_apps()
        if verb in ACTIONS:
            ACTIONS[verb](THE_SERVER, scope, name, options["reason"])
        for each in standings.of_breakers():
            if verb == "list" or (each.scope, each.name) == (scope, name):
                self.say(" ".join([f"{each.state:<10}{each.scope} {each.name}", *each.reasons]))
