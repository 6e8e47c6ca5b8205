from argparse import ArgumentParser
from typing import Any

from agentops.accounts import first_admin
from agentops.commands.app_loading import load_apps
from agentops.commands.base import AgentOpsCommand
from agentops.demo import people, seed
from agentops.page_urls import page_url
from agentops.sdk import registry


class Command(AgentOpsCommand):
    help = "Print how to sign in. Without --demo, also close the demo's accounts and policy."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--demo", action="store_true", help="add the demo's users and tasks")

    def handle(self, *, demo: bool, **_: Any) -> None:
        if demo:
            self._install_demo()
            return
        seed.uninstall()
        if first_admin.is_needed():
            link = page_url("setup", first_admin.new_code())
            self.say(f"Make the first admin, once and within a day: {link}")

    def _install_demo(self) -> None:
        load_apps()
        seed.install()
        self.say("Sign in to the demo:")
        for name, person in people.USERS.items():
            self.say(f"  {name:<16} {people.password(name)}  {person.purpose}")
        self.say(f"payments_desk: {registry.workflows['payments_desk'].description}")
