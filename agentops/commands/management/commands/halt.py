from argparse import ArgumentParser
from typing import Any

from django.db import transaction

from agentops.accounts.callers import THE_SERVER
from agentops.commands.base import AgentOpsCommand
from agentops.guards import kill_switch
from agentops.guards.models import Halt


class Command(AgentOpsCommand):
    help = "Trip the kill switch. Needs only PostgreSQL."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--reason", required=True)

    def handle(self, *, reason: str, **_: Any) -> None:
        # In one transaction, so that the trip that is printed is this one.
        with transaction.atomic():
            in_flight = kill_switch.trip(THE_SERVER, reason)
            halt = Halt.objects.get()
        self.say(f"Halted. No attempt will start. Attempts already in flight: {len(in_flight)}")
        for attempt in in_flight:
            self.say(f"  task {attempt.step.task_id}  {attempt.step}")
        self.say(f"To release this trip and no later one, give `release` --trip {halt.trip}")
