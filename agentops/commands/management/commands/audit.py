from argparse import ArgumentParser
from collections.abc import Callable
from typing import Any

from django.core.management import CommandError

from agentops.commands.audit import archive, search, verify
from agentops.commands.base import AgentOpsCommand
from audit.format import Invalid


class Command(AgentOpsCommand):
    help = "Search, export, verify and archive the audit trail."

    def add_arguments(self, parser: ArgumentParser) -> None:
        verbs = parser.add_subparsers(dest="verb", required=True)
        for module in (search, verify, archive):
            module.add_verbs(verbs.add_parser)

    def handle(self, *, run_verb: Callable[..., None], **options: Any) -> None:
        try:
            run_verb(self, **options)
        except Invalid as error:
            raise CommandError(error) from None
