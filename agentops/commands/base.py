from typing import Any

from django.core.exceptions import ValidationError
from django.core.management import BaseCommand, CommandError


class Base(BaseCommand):
    # Django's checks import every page, which `halt` should neither wait for nor depend on.
    requires_system_checks = []
    suppressed_base_arguments = {
        "--version",
        "--verbosity",
        "--settings",
        "--pythonpath",
        "--traceback",
        "--no-color",
        "--force-color",
    }

    def execute(self, *args: Any, **options: Any) -> str | None:
        try:
            return super().execute(*args, **options)
        except ValidationError as error:
            raise CommandError(" ".join(error.messages)) from None

    def say(self, line: str) -> None:
        """Text from tools and users must not move a terminal's cursor or forge a line."""
        self.stdout.write("".join(c if c.isprintable() else ascii(c)[1:-1] for c in line))
        self.stdout.flush()
