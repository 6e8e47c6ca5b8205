import sys
from argparse import ArgumentParser, BooleanOptionalAction
from typing import Any

from agentops.accounts import first_admin, users
from agentops.accounts.callers import THE_SERVER
from agentops.accounts.models import Role, User
from agentops.commands.base import AgentOpsCommand


class Command(AgentOpsCommand):
    help = "Add, change and list people and agents."

    def add_arguments(self, parser: ArgumentParser) -> None:
        verbs = parser.add_subparsers(dest="verb", required=True)
        add = verbs.add_parser("add", help="add a user")
        change = verbs.add_parser("set", help="replace a user's roles, groups or password")
        verbs.add_parser("list", help="list the users")
        takes_several: dict[str, Any] = {"nargs": "+", "action": "extend"}
        for verb in (add, change):
            verb.add_argument("name")
            verb.add_argument(
                "--role", **takes_several, required=verb is add, help=", ".join(Role.values)
            )
            verb.add_argument("--group", **takes_several)
            verb.add_argument("--password-stdin", action="store_true", help="read the password")
        change.add_argument("--active", action=BooleanOptionalAction, help="allow or end access")
        change.add_argument(
            "--reset-sign-in", action="store_true", help="forget TOTP and OpenID links"
        )

    def handle(self, *, verb: str, **options: Any) -> None:
        if verb == "list":
            for user in User.objects.order_by("username"):
                self._show(user)
            return
        name, roles, groups = options["name"], options["role"], options["group"]
        password = sys.stdin.readline().rstrip("\r\n") if options["password_stdin"] else None
        if verb == "add":
            user = users.add(THE_SERVER, name, roles, groups=groups or (), password=password)
        else:
            had_an_admin = users.active_admins().exists()
            user = users.change(
                THE_SERVER,
                name,
                roles=roles,
                groups=groups,
                password=password,
                active=options["active"],
                reset_sign_in=options["reset_sign_in"],
            )
            if had_an_admin and first_admin.is_needed():
                self.stderr.write(f"Warning: {first_admin.NO_ADMIN}")
        self._show(user)

    def _show(self, user: User) -> None:
        notes = [f"group {group}" for group in user.groups]
        if not user.has_usable_password():
            notes.append("no password, so tokens only")
        if not user.is_active:
            notes.append("not active")
        self.say("; ".join([f"{user.username}: {', '.join(user.roles)}", *notes]))
