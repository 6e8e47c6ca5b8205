from argparse import ArgumentParser
from typing import Any

from agentops.accounts.callers import THE_SERVER
from agentops.commands.app_loading import load_apps
from agentops.commands.base import AgentOpsCommand
from agentops.guards import breakers, summaries
from agentops.guards.models import Scope
from audit.visibility import EVERYTHING


class Command(AgentOpsCommand):
    help = "List, trip and reset circuit breakers."

    def add_arguments(self, parser: ArgumentParser) -> None:
        verbs = parser.add_subparsers(dest="verb", required=True)
        verbs.add_parser("list", help="list the breakers, the open ones first")
        for name in ("trip", "reset"):
            verb = verbs.add_parser(name, help=f"{name} the breaker of a tool, workflow or team")
            verb.add_argument("scope", choices=Scope.values)
            verb.add_argument("name")
            verb.add_argument("--reason", required=True)
            if name == "reset":
                verb.add_argument("--trip", help="as `list` printed it; a later one stays open")

    def handle(self, *, verb: str, scope: str = "", name: str = "", **options: Any) -> None:
        load_apps()
        if verb == "trip":
            breakers.trip(THE_SERVER, scope, name, options["reason"])
        elif verb == "reset":
            breakers.reset(THE_SERVER, scope, name, options["reason"], trip=options["trip"])
        for breaker in summaries.breaker_summaries(EVERYTHING):
            if verb == "list" or (breaker.scope, breaker.name) == (scope, name):
                line = " ".join(
                    [f"{breaker.state:<10}{breaker.scope} {breaker.name}", *breaker.reasons]
                )
                self.say(f"{line} (trip {breaker.trip})" if breaker.trip else line)
