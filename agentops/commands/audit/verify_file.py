"""Verifies an export or an archive.

It needs none of Django's settings, because reading those would make a home with private keys on an
outsider's machine.
"""

import gzip
import sys
import zlib
from argparse import SUPPRESS, ArgumentParser
from contextlib import nullcontext
from pathlib import Path

from django.core.management import CommandError

from agentops.commands.audit import progress_bar
from audit.format import Invalid, UntrustedKey, evidence, jsonl
from audit.format.notes import PublicKey
from audit.text import escape_unprintable


def main(arguments: list[str]) -> None:
    """Run `agentops audit verify FILE` on a machine that has no installation."""
    parser = ArgumentParser(prog="agentops audit verify")
    parser.add_argument("file", type=Path, help="an export or an archive")
    parser.add_argument("--key", action="append", default=[], help="the public key to trust")
    # The options for verifying a database mean nothing for a file, and have always been ignored.
    for name in ("--seals", "--clock-step"):
        parser.add_argument(name, help=SUPPRESS)
    options = parser.parse_args(arguments)
    try:
        lines = verify(options.file, read_keys(options.key))
    except (CommandError, Invalid) as error:
        sys.exit(f"CommandError: {escape_unprintable(str(error))}")
    print("\n".join(map(escape_unprintable, lines)))


def verify(file: Path, keys: set[PublicKey]) -> list[str]:
    """Verify the file, and return the lines that say so. Raises CommandError."""
    try:
        with (
            file.open("rb") as stored,
            gzip.open(stored) if file.suffix == ".gz" else nullcontext(stored) as text,
            progress_bar("Verifying", file.stat().st_size, "B") as progress,
        ):
            reader, checker = jsonl.Reader(text, keys), evidence.CompletenessCheck()
            for event in reader:
                if "evidence" in reader.header:
                    checker.add(event)
                if reader.count % 1000 == 0 and stored.seekable():
                    progress.update(stored.tell() - progress.n)
    except (OSError, EOFError, zlib.error) as error:
        raise CommandError(f"{file} cannot be read: {error}") from None
    except UntrustedKey as error:
        raise CommandError(f"{error} Give its public key with --key.") from None
    except Invalid as error:
        raise CommandError(str(error)) from None
    labels = {"query": "Query", "left_out": "Left out", "warning": "Warning"}
    lines = [
        f"All {reader.count:,} events are as {reader.seal.origin} sealed them.",
        *(f"{labels[name]}: {reader.header[name]}" for name in labels if reader.header.get(name)),
    ]
    if header := reader.header.get("evidence"):
        lines += _completeness(header, checker.problems(header, keys))
    return lines


def _completeness(header: evidence.EvidenceHeader, problems: list[str]) -> list[str]:
    """Return the lines that say how complete a task's export is. Raises CommandError."""
    subject = f"task {header['task']}{' and its relatives' if header['with_relatives'] else ''}"
    if problems:
        raise CommandError(f"The evidence of {subject} is not complete. {' '.join(problems)}")
    if not header["is_counted"]:
        return [
            f"It cannot be shown that these are all the events of {subject}.",
            *header["limits"],
        ]
    verdict = "is unaccounted for" if header["absent"] else "is missing"
    return [f"No sealed event of {subject} {verdict}.", *header["limits"]]


def read_keys(arguments: list[str]) -> set[PublicKey]:
    """Parse the values of --key. Each is a key, or the name of a file with one or more keys."""
    keys: set[PublicKey] = set()
    for argument in arguments:
        file = Path(argument)
        text = file.read_text("utf-8-sig", "replace") if file.is_file() else argument
        # An empty text is parsed too, so that it is refused like any other that is no key.
        keys.update(PublicKey.parse(word) for word in text.split() or [""])
    return keys
