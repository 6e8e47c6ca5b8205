import gzip
import json
import sys
import tempfile
from argparse import ArgumentParser
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from django.core.management import CommandError

from agentops.commands.audit import AddParser, progress_bar
from agentops.commands.base import AgentOpsCommand
from agentops.db.pagination import DEFAULT_LIMIT
from agentops.stack.options import integer_between
from audit import archives
from audit import search as searching
from audit.actors import SERVER
from audit.export import FORMATS
from audit.export import export as exported
from audit.query import FILTERS, Query, SearchForm


def add_verbs(add: AddParser) -> None:
    searcher = add("search", help="print the latest matches, oldest first")
    _add_query(searcher)
    searcher.add_argument("--limit", type=integer_between(1, 100_000), default=DEFAULT_LIMIT)
    searcher.add_argument(
        "--archives", action="store_true", dest="in_archives", help="read the archives too"
    )
    searcher.set_defaults(act=search)

    exporter = add("export", help="write the matches to a file")
    exporter.add_argument("file", help="ending in .csv or .jsonl, or - for standard output")
    _add_query(exporter)
    exporter.add_argument("--format", choices=FORMATS, help="effects: a CSV of one row for each")
    exporter.set_defaults(act=export)


def search(command: AgentOpsCommand, *, limit: int, in_archives: bool, **options: Any) -> None:
    query = _query(options)
    events, absent = searching.newest(query, limit + 1), searching.count_left_out(query)
    if in_archives:
        events += archives.search_newest(query, limit + 1)
        absent = searching.LeftOutEvents(0, absent.destroyed)
    if absent:
        command.stderr.write(str(absent))
    if len(events) > limit:
        command.stderr.write("There are earlier matches; raise --limit to see them.")
    for event in sorted(events, key=lambda each: (each.at, each.pk))[-limit:]:
        at = event.at.isoformat(timespec="milliseconds")
        about = f"{str(event.task or '-')[:8]} {event.tool or '-'}"
        body = json.dumps(event.body, ensure_ascii=False)
        command.say(f"{at} {event.action} {event.actor} {about} {body}")


def export(command: AgentOpsCommand, *, file: str, format: str | None, **options: Any) -> None:
    query = _query(options)
    format = format or ("csv" if file.lower().endswith((".csv", ".csv.gz")) else "jsonl")
    if absent := searching.count_left_out(query):
        command.stderr.write(str(absent))
    with progress_bar("Exporting") as progress:

        def advance(done: int, total: int) -> None:
            progress.total = total
            progress.update(done - progress.n)

        chunks = (text.encode() for text in exported(SERVER, query, format, advance))
        if file == "-":
            sys.stdout.buffer.writelines(chunks)
        else:
            _write(Path(file), chunks)
            command.say(f"Wrote {file}")


def _write(file: Path, chunks: Iterator[bytes]) -> None:
    """Only a whole export gets the name, and so takes the place of an earlier file."""
    if file.exists() and not file.is_file():
        raise CommandError(f"{file} is not a file. For standard output, give -.")
    try:
        with tempfile.TemporaryDirectory(dir=file.parent, prefix=".") as folder:
            draft = Path(folder) / file.name
            with gzip.open(draft, "wb") if file.suffix == ".gz" else draft.open("wb") as stream:
                stream.writelines(chunks)
            draft.replace(file)
    except OSError as error:
        raise CommandError(f"{file} cannot be written: {error.strerror}.") from None


def _add_query(parser: ArgumentParser) -> None:
    parser.add_argument("words", nargs="*", help="a query, as in the console")
    for name in (*FILTERS, "since", "until"):
        parser.add_argument(f"--{name}")


def _query(options: dict[str, Any]) -> Query:
    return SearchForm(options | {"q": " ".join(options["words"])}).query()
