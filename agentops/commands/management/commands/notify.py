import sys
from argparse import ArgumentParser
from typing import Any

from django.conf import settings
from django.core.management import CommandError

from agentops.accounts.callers import THE_SERVER
from agentops.commands.base import AgentOpsCommand
from agentops.notify import channels, transports
from agentops.notify.models import Channel, Notice, Topic
from audit.now import now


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
        verbs.add_parser("list", help="list the channels")
        verbs.add_parser("test", help="send a message now").add_argument("name")
        verbs.add_parser("remove", help="remove a channel and its notices").add_argument("name")

    def handle(self, *, verb: str, name: str = "", **options: Any) -> None:
        match verb:
            case "add":
                url = sys.stdin.readline() if options["url"] == "-" else options["url"]
                wanted = {"topics": options["topic"] or (), "group": options["group"]}
                channel = channels.add(
                    THE_SERVER, name, url, is_webhook=options["webhook"], **wanted
                )
                self.say(channel.secret or f"Added. Try it with: agentops notify test {name}")
            case "list":
                for each in Channel.objects.order_by("name"):
                    self.say(f"{each.name}: {each.shown}; {', '.join(each.topics)} {each.group}")
            case "test":
                _test(channels.find(name))
                self.say("It was delivered.")
            case "remove":
                channels.remove(THE_SERVER, name)


def _test(channel: Channel) -> None:
    notice = Notice(action="channel.tested", text="This channel works.", data={}, created_at=now())
    notice.link = f"{settings.AGENTOPS_URL}/"
    try:
        transports.deliver(channel, [notice])
    except transports.Undelivered as error:
        raise CommandError(f"It was not delivered. {error}") from None
    # On record, so that an alert about this channel resolves.
    notice.channel, notice.tries, notice.sent_at = channel, 1, now()
    notice.save()
