import json
from argparse import ArgumentParser
from typing import Any

from agentops.commands.base import Base
from agentops.stack.options import between
from agentops.tasks.paging import DEFAULT_LIMIT
from audit.search import FILTERS, Search


class Command(Base):
    help = "Search the audit trail. Prints the latest matches, oldest first."

    def add_arguments(self, parser: ArgumentParser) -> None:
        verbs = parser.add_subparsers(dest="verb", required=True)
        search = verbs.add_parser("search", help=self.help)
        search.add_argument("words", nargs="*")
        for name in (*FILTERS, "since", "until"):
            search.add_argument(f"--{name}")
        search.add_argument("--limit", type=between(1, 100_000), default=DEFAULT_LIMIT)

    def handle(self, *, words: list[str], limit: int, **options: Any) -> None:
        events = list(
            Search(options | {"q": " ".join(words)}).events().order_by("-id")[: limit + 1]
        )
        if len(events) > limit:
            self.stderr.write("There are earlier matches; raise --limit to see them.")
        for event in reversed(events[:limit]):
            at = event.at.isoformat(timespec="milliseconds")
            about = f"{str(event.task or '-')[:8]} {event.tool or '-'}"
            body = json.dumps(event.body, ensure_ascii=False)
            self.say(f"{at} {event.action} {event.actor} {about} {body}")
