from typing import Any

from django.conf import settings
from django.core.management import CommandError

from agentops.commands.app_loading import load_apps
from agentops.commands.base import AgentOpsCommand
from agentops.demo.morning import Morning
from agentops.stack.up import DEMO_APPS


class Command(AgentOpsCommand):
    help = "Play what is left of the demo's morning. `up --demo` runs this in the background."

    def handle(self, **_: Any) -> None:
        if not set(DEMO_APPS) <= set(settings.AGENTOPS_APPS):
            raise CommandError("This is not a demo. Start `agentops up --demo`.")
        load_apps()
        Morning().play()
        self.say("The demo's morning is over. Whatever still waits is yours to decide.")
