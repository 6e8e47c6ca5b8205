from argparse import ArgumentParser
from typing import Any

from agentops.accounts import tokens, users
from agentops.accounts.callers import THE_SERVER
from agentops.commands.base import AgentOpsCommand


class Command(AgentOpsCommand):
    help = "Create, list and revoke API tokens."

    def add_arguments(self, parser: ArgumentParser) -> None:
        verbs = parser.add_subparsers(dest="verb", required=True)
        create = verbs.add_parser("create", help="print a new token")
        create.add_argument("--name", default="", help="what it is for")
        create.add_argument(
            "--days", type=int, default=tokens.DEFAULT_DAYS, help="how long it lasts (%(default)s)"
        )
        revoke = verbs.add_parser("revoke", help="revoke all of a user's tokens, or one")
        revoke.add_argument("--id", type=int)
        for verb in (create, revoke, verbs.add_parser("list", help="list a user's valid tokens")):
            verb.add_argument("user")

    def handle(self, *, verb: str, user: str, **options: Any) -> None:
        owner = users.find(user)
        if verb == "create":
            self.say(tokens.create(THE_SERVER, owner, name=options["name"], days=options["days"]))
        elif verb == "revoke":
            self.say(f"Tokens revoked: {tokens.revoke(THE_SERVER, owner, options['id'])}")
        else:
            for token in tokens.valid_tokens().filter(user=owner).order_by("pk"):
                self.say(f"{token.pk}: until {token.expires_at:%Y-%m-%d} {token.name}".strip())
