"""Exports the events that match a query, as JSON Lines with proofs or as CSV.

The text is made while it is read, so an export of any size needs little memory.
"""

import csv
import io
import json
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

from django.db import transaction
from django.db.models import Min, Q

from audit import sealing, search, signing, trail, tree
from audit.actors import Actor
from audit.format import Invalid, jsonl
from audit.format.leaves import Record, timestamp
from audit.models import Archive, Event
from audit.query import Query
from audit.text import storable

FORMATS = ("jsonl", "csv", "effects")
IDS_AT_ONCE = 20_000
# Excel spills a longer cell into the rows below.
MAX_CELL_CHARS = 32_000
# A spreadsheet would run a cell that starts like this.
FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")
EVENT_COLUMNS = [
    *("id", "time_utc", "action", "actor", "via", "on_behalf_of", "task", "workflow", "step"),
    *("tool", "amount", "currency", "approved_by", "comment", "error", "input", "output", "body"),
]
EFFECT_COLUMNS = [
    *("time_utc", "idempotency_key", "tool", "amount", "currency", "result", "makers", "checkers"),
    *("policy_version", "undoes", "settled_by", "task", "step", "input", "id"),
]
# A late success that was ruled out has its own row, because the bank will have one too.
SUCCESS_ACTIONS = ["attempt.succeeded", "step.succeeded", "step.contradicted"]

# Called with the number of event ids that have been read, and the number of all.
Progress = Callable[[int, int], object]


def export(
    actor: Actor, query: Query, format: str, progress: Progress = lambda *_: None
) -> Iterator[str]:
    """Record the export in the trail, and return its lines.

    It is recorded before any line is given out, and it covers all events up to its own.
    """
    with transaction.atomic():
        own_event_id = trail.append(
            "audit.exported", actor, {"format": format, "query": query.given}
        )
    if format == "effects":
        query = replace(query, match=query.match & Q(action__in=SUCCESS_ACTIONS))
    batches = _matching_batches(query, own_event_id, progress, _archive_names())
    rows = (column_values(record) for batch in batches for record in batch)
    if format == "csv":
        return _csv_lines(EVENT_COLUMNS, rows)
    if format == "effects":
        return _csv_lines(EFFECT_COLUMNS, filter(is_effect, rows))
    sealed = tree.Tree(sealing.check_key_and_seal())
    about = {"query": query.given, "left_out": str(search.count_left_out(query)) or None}
    proven = (event for batch in batches for event in sealed.prove(batch))
    return jsonl.write_lines(sealed.seal.note, about, proven, signing.signer())


def column_values(record: Record) -> dict[str, Any]:
    """Return an event's values by column name, for both of the CSV formats."""
    body: dict[str, Any] = json.loads(record.body)
    money = body["amount"] if isinstance(body.get("amount"), dict) else {}
    checkers = ", ".join(body.get("approved_by", []))
    settled_by = body.get("settled_by")
    if record.action == "step.contradicted":
        settled_by = "its late answer, after it was ruled out"
    return {
        **body,
        **record._asdict(),
        # Cut from microseconds to milliseconds.
        "time_utc": timestamp(record.at)[:-4] + "Z",
        "body": body,
        "amount": money.get("amount"),
        "currency": money.get("currency"),
        "comment": body.get("comment") or body.get("reason"),
        "result": body.get("output"),
        "settled_by": settled_by,
        "approved_by": checkers,
        "checkers": checkers,
        "makers": ", ".join(body.get("makers", [])),
    }


def is_effect(success: dict[str, Any]) -> bool:
    """Whether a successful call changed something, and did not just reuse an earlier result."""
    return success.get("effect", "read") != "read" and not success.get("repeats")


def _matching_batches(
    query: Query, last_id: int, progress: Progress, archives_at_start: set[str]
) -> Iterator[list[Record]]:
    """Yield the matching events up to this id, in order.

    Each range of ids has its own query, so no cursor or snapshot is held while a slow client reads.
    """
    events = Event.objects.filter(query.match, query.in_range, pk__lte=last_id)
    first_id = Event.objects.aggregate(first=Min("pk"))["first"]
    total = last_id + 1 - first_id
    for start in range(first_id, last_id + 1, IDS_AT_ONCE):
        end = start + IDS_AT_ONCE
        ids = events.filter(pk__gte=start, pk__lt=end).values_list("pk", flat=True)
        yield from tree.in_batches(sorted(ids))
        progress(min(end - first_id, total), total)
    if _archive_names() != archives_at_start:
        raise Invalid("Events were archived or restored during the export. Export again.")


def _archive_names() -> set[str]:
    return set(Archive.objects.values_list("name", flat=True))


def _csv_lines(columns: list[str], rows: Iterable[dict[str, Any]]) -> Iterator[str]:
    # Without the BOM, Excel reads the file in the computer's own code page.
    yield "\ufeff" + ",".join(columns) + "\r\n"
    for row in rows:
        line = io.StringIO()
        csv.writer(line).writerow(_csv_cell(name, row.get(name)) for name in columns)
        yield line.getvalue()


def _csv_cell(column: str, value: Any) -> str:
    if isinstance(value, dict | list | bool):
        value = json.dumps(value, ensure_ascii=False)
    text = storable("" if value is None else str(value))
    if len(text) > MAX_CELL_CHARS:
        text = f"{text[:MAX_CELL_CHARS]}… (cut; the JSON Lines export has all of it)"
    is_number = column == "amount" and re.fullmatch(r"-[\d.]+", text)
    return f"'{text}" if FORMULA.match(text) and not is_number else text
