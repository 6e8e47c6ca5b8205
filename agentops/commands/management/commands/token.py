from argparse import ArgumentParser
from typing import Any

from agentops.accounts import tokens, users
from agentops.commands.base import Base
from audit.actors import SERVER


class Command(Base):
    help = "Create an API token, or revoke all of a user's tokens."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("verb", choices=["create", "revoke"])
        parser.add_argument("user")

    def handle(self, *, verb: str, user: str, **_: Any) -> None:
        if verb == "create":
            self.say(tokens.create(SERVER, users.find(user)))
        else:
            self.say(f"Tokens revoked: {tokens.revoke_all(SERVER, users.find(user))}")
