"""`agentops audit search` and `export`: print events or actions, or write them to a file."""

import gzip
import json
import sys
import tempfile
from argparse import ArgumentParser
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Any

from django.core.management import CommandError

from agentops.commands.audit import AddParser, progress_bar
from agentops.commands.base import AgentOpsCommand
from agentops.db.pagination import DEFAULT_LIMIT
from agentops.stack.options import integer_between
from agentops.web import action_rows, audit_trail, search_hints
from audit import archives, search
from audit.actions import index
from audit.actors import SERVER
from audit.query import FILTERS, Query, SearchForm
from audit.text import escape_unprintable
from audit.visibility import EVERYTHING


def add_verbs(add: AddParser) -> None:
    """Declare this module's verbs and their options."""
    search_parser = add("search", help="print the latest matches, oldest first")
    _add_query_arguments(search_parser)
    search_parser.add_argument("--limit", type=integer_between(1, 100_000), default=DEFAULT_LIMIT)
    source = search_parser.add_mutually_exclusive_group()
    source.add_argument(
        "--archives", action="store_true", dest="in_archives", help="read the archives too"
    )
    source.add_argument(
        "--actions", action="store_true", dest="as_actions", help="one line for each action"
    )
    search_parser.set_defaults(run_verb=print_matches)

    export_parser = add("export", help="write the matches to a file")
    export_parser.add_argument("file", help="ending in .csv or .jsonl, or - for standard output")
    _add_query_arguments(export_parser)
    export_parser.add_argument(
        "--format",
        choices=audit_trail.FORMATS,
        help="effects, actions: a CSV of one row for each; evidence: a --task and its relatives",
    )
    export_parser.set_defaults(run_verb=export_matches)


def print_matches(
    command: AgentOpsCommand, *, limit: int, in_archives: bool, as_actions: bool, **options: Any
) -> None:
    """Print the latest matching events or actions, the oldest first."""
    query = _query_from(options)
    if as_actions:
        lines = _action_lines(command, query, limit + 1)
    else:
        lines = _event_lines(command, query, limit + 1, in_archives)
    # One more than the limit shows whether there are earlier matches.
    if len(lines) > limit:
        command.stderr.write("There are earlier matches; raise --limit to see them.")
    if not lines:
        for hint in search_hints.for_query(query):
            command.stderr.write(escape_unprintable(str(hint)))
    for line in lines[-limit:]:
        command.say(line)


def _event_lines(
    command: AgentOpsCommand, query: Query, limit: int, in_archives: bool
) -> list[str]:
    audit_trail.catch_up_for(query)
    events, left_out = search.newest(query, limit), search.count_left_out(query)
    if in_archives:
        events += archives.search_newest(query, limit)
        left_out = search.LeftOutEvents(0, left_out.destroyed)
    if left_out:
        command.stderr.write(str(left_out))
    return [
        f"{_time(event.at)} {event.action} {event.actor} {str(event.task or '-')[:8]} "
        f"{event.tool or '-'} {json.dumps(event.body, ensure_ascii=False)}"
        for event in sorted(events, key=lambda event: (event.at, event.pk))
    ]


def _action_lines(command: AgentOpsCommand, query: Query, limit: int) -> list[str]:
    if backlog := index.catch_up():
        command.stderr.write(action_rows.describe_backlog(backlog))
    if left_out := search.count_left_out(query):
        command.stderr.write(str(left_out))
    rows = action_rows.describe(reversed(search.newest_actions(query, limit)))
    return [f"{_time(row.action.at)} {str(row.action.task or '-')[:8]} {row}" for row in rows]


def _time(at: datetime) -> str:
    return at.isoformat(timespec="milliseconds")


def export_matches(
    command: AgentOpsCommand, *, file: str, format: str | None, **options: Any
) -> None:
    """Write all matching events to a file, or to standard output."""
    query = _query_from(options)
    format = format or ("csv" if file.lower().endswith((".csv", ".csv.gz")) else "jsonl")
    with progress_bar("Exporting") as progress:

        def advance(done: int, total: int) -> None:
            progress.total = total
            progress.update(done - progress.n)

        started = audit_trail.start_export(SERVER, query, format, advance)
        for caveat in started.caveats:
            command.stderr.write(escape_unprintable(caveat.text))
        chunks = (text.encode() for text in started.lines)
        if file == "-":
            sys.stdout.buffer.writelines(chunks)
        else:
            _write_atomically(Path(file), chunks)
            command.say(f"Wrote {file}")


def _write_atomically(file: Path, chunks: Iterator[bytes]) -> None:
    """Write a draft and then rename it, so that only a whole export replaces an earlier file."""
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


def _add_query_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("words", nargs="*", help="a query, as in the console")
    for name in (*FILTERS, "since", "until", "zone"):
        parser.add_argument(f"--{name}")


def _query_from(options: dict[str, Any]) -> Query:
    return SearchForm(options | {"q": " ".join(options["words"])}).query(EVERYTHING)
