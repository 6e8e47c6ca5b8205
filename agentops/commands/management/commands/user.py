import sys
from argparse import ArgumentParser, ArgumentTypeError, BooleanOptionalAction
from datetime import date
from typing import Any

from django.core.management import CommandError

from agentops.accounts import deputies, first_admin, users
from agentops.accounts.callers import THE_SERVER
from agentops.accounts.models import Delegation, Role, User
from agentops.commands.base import AgentOpsCommand


class Command(AgentOpsCommand):
    help = "Add, change and list people and agents, and name deputies."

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
        delegate = verbs.add_parser("delegate", help="name a reviewer's deputy, or end that")
        delegate.add_argument("name", help="the reviewer who is away")
        what = delegate.add_mutually_exclusive_group(required=True)
        what.add_argument("--to", metavar="DEPUTY")
        what.add_argument("--end", action="store_true", help="end it now")
        day: dict[str, Any] = {"type": _day, "metavar": "DATE"}
        delegate.add_argument("--from", **day, dest="first_day", help="in UTC; by default, now")
        delegate.add_argument("--until", **day, dest="last_day", help="the last day, in UTC")

    def handle(self, *, verb: str, **options: Any) -> None:
        if verb == "delegate":
            self._delegate(
                options["name"], options["to"], options["first_day"], options["last_day"]
            )
            return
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

    def _delegate(
        self, name: str, deputy: str | None, first_day: date | None, last_day: date | None
    ) -> None:
        if deputy is None:
            if first_day or last_day:
                raise CommandError("--end takes no dates. It ends it now.")
            ended = deputies.end(THE_SERVER, name)
            self.say(f"{ended.deputy} is no longer the deputy of {ended.user}.")
            return
        if last_day is None:
            raise CommandError("Give the last day with --until, such as --until 2026-03-31.")
        named = deputies.name(THE_SERVER, name, deputy, first_day=first_day, last_day=last_day)
        self.say(f"{named.deputy} is the deputy of {named.user} {_describe_time(named)}.")

    def _show(self, user: User) -> None:
        notes = [f"group {group}" for group in user.groups]
        notes += [f"team {team}" for team in THE_SERVER.teams.of_member(user.groups)]
        if delegation := deputies.not_over().filter(user=user).first():
            notes.append(f"deputy {delegation.deputy} {_describe_time(delegation)}")
        if not user.has_usable_password():
            notes.append("no password, so tokens only")
        if not user.is_active:
            notes.append("not active")
        self.say("; ".join([f"{user.username}: {', '.join(user.roles)}", *notes]))


def _day(text: str) -> date:
    try:
        return date.fromisoformat(text.strip())
    except ValueError:
        raise ArgumentTypeError(f"write a day like 2026-03-31; got {text[:50]!r}") from None


def _describe_time(delegation: Delegation) -> str:
    return (
        f"from {delegation.starts_at:%Y-%m-%d %H:%M} until {delegation.ends_at:%Y-%m-%d %H:%M} UTC"
    )
