"""The base class of the commands, and the reading of their JSON and file arguments."""

import os
import sys
from pathlib import Path
from typing import Any

from django.core.exceptions import ValidationError
from django.core.management import BaseCommand, CommandError

from agentops.exceptions import Conflict, NotFound, explain
from agentops.sdk.values import Json, parse_json
from agentops.sdk.yaml_reader import MAX_CHARS, Mistakes, decode_utf8
from audit.text import escape_unprintable

# UTF-8 takes up to four bytes for a character.
MAX_YAML_BYTES = 4 * MAX_CHARS


class AgentOpsCommand(BaseCommand):
    """A command that shows a refusal as one line, without a traceback."""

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
        except (ValidationError, Conflict, NotFound) as error:
            raise CommandError(explain(error)) from None

    def say(self, line: str) -> None:
        """Print one line now, escaped so that a tool's or a user's text cannot forge another."""
        self.stdout.write(escape_unprintable(line))
        self.stdout.flush()


def json_argument(name: str, text: str) -> Json:
    """Parse the value of the option `name` as JSON."""
    try:
        return parse_json(os.fsencode(text))
    except ValueError as error:
        raise CommandError(f"{name} is not valid JSON: {error}.") from None


def file_argument(name: str) -> str:
    """Return the text of a file, or of standard input for `-`."""
    try:
        with sys.stdin.buffer if name == "-" else Path(name).open("rb") as stream:
            content = stream.read(MAX_YAML_BYTES + 1)
        if len(content) > MAX_YAML_BYTES:
            raise Mistakes(f"It may have up to {MAX_CHARS:,} characters.")
        return decode_utf8(content)
    except OSError as error:
        raise CommandError(f"{name} cannot be read: {error.strerror}.") from None
    except Mistakes as mistakes:
        raise CommandError(f"{name} is refused.\n{mistakes}") from None
