import sys
from argparse import ArgumentParser
from typing import Any

from django.conf import settings
from django.core.management import CommandError
from django.utils.translation import gettext

from agentops.accounts.callers import THE_SERVER
from agentops.commands.base import AgentOpsCommand
from agentops.notify import channels, notices, transports
from agentops.notify.models import Channel, Notice, Topic
from audit.now import now
from audit.visibility import ALL_TEAMS

LANGUAGE_HELP = f"of its notices: {', '.join(code for code, _ in settings.LANGUAGES)}"


class Command(AgentOpsCommand):
    help = "Manage where notifications go."

    def add_arguments(self, parser: ArgumentParser) -> None:
        verbs = parser.add_subparsers(dest="verb", required=True)
        add = verbs.add_parser("add", help="add a channel")
        add.add_argument("name")
        add.add_argument("url", help="an Apprise address, or - to read it from standard input")
        add.add_argument("--webhook", action="store_true", help="sign it, and print the secret")
        add.add_argument("--topic", nargs="+", action="extend", help=", ".join(Topic.values))
        add.add_argument("--group", default="", help="only the requests that wait for this group")
        add.add_argument(
            "--root-tasks-only", action="store_true", help="not when a child task ends"
        )
        add.add_argument("--language", default="en", help=LANGUAGE_HELP)
        whose = add.add_mutually_exclusive_group()
        whose.add_argument("--team", default="", help="tell it of this team's work")
        whose.add_argument("--all-teams", action="store_true", help="tell it of every team's work")
        change = verbs.add_parser("change", help="change a channel's language")
        change.add_argument("name")
        change.add_argument("--language", required=True, help=LANGUAGE_HELP)
        verbs.add_parser("list", help="list the channels")
        verbs.add_parser("test", help="send a message now").add_argument("name")
        verbs.add_parser("remove", help="remove a channel and its notices").add_argument("name")

    def handle(self, *, verb: str, name: str = "", **options: Any) -> None:
        match verb:
            case "add":
                url = sys.stdin.readline() if options["url"] == "-" else options["url"]
                channel = channels.add(
                    THE_SERVER,
                    name,
                    url,
                    is_webhook=options["webhook"],
                    topics=options["topic"] or (),
                    group=options["group"],
                    team=ALL_TEAMS if options["all_teams"] else options["team"],
                    root_tasks_only=options["root_tasks_only"],
                    language=options["language"],
                )
                self.say(channel.secret or f"Added. Try it with: agentops notify test {name}")
            case "change":
                channel = channels.set_language(THE_SERVER, name, options["language"])
                self.say(f"Its language is {channel.language}, also for the notices that wait.")
            case "list":
                for channel in Channel.objects.order_by("name"):
                    self.say(_describe(channel))
            case "test":
                _send_test_notice(channels.find(name))
                self.say("It was delivered.")
            case "remove":
                channels.remove(THE_SERVER, name)


def _describe(channel: Channel) -> str:
    topics = ", ".join(channel.topics) + (" (root tasks only)" if channel.root_tasks_only else "")
    parts = [f"{channel.name}: {channel.shown}", f"{topics} {channel.group}".strip()]
    if channel.team:
        parts.append("all teams" if channel.team == ALL_TEAMS else f"team {channel.team}")
    if channel.language != "en":
        parts.append(f"language {channel.language}")
    return "; ".join(parts)


def _send_test_notice(channel: Channel) -> None:
    text, translations = notices.in_each_language(lambda: gettext("This channel works."))
    notice = Notice(action="channel.tested", data={}, created_at=now())
    notice.text, notice.translations = text, translations
    notice.link = f"{settings.AGENTOPS_URL}/"
    try:
        transports.deliver(channel, [notice])
    except transports.Undelivered as error:
        raise CommandError(f"It was not delivered. {error}") from None
    # The notice is stored, so that an alert about this channel resolves.
    notice.channel = channel
    notice.tries = 1
    notice.sent_at = now()
    notice.save()
