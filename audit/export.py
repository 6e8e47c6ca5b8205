"""Exports the events that match a query, as JSON Lines with proofs or as CSV.

The text is made while it is read, so an export of any size needs little memory.
"""

import csv
import io
import json
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple
from uuid import UUID

from django.core.exceptions import ValidationError
from django.db import transaction
from django.db.models import Min, Q
from django.utils.translation import gettext

from audit import evidence, sealing, search, signing, trail, tree
from audit.actors import Actor
from audit.evidence import Evidence
from audit.fields import read_body
from audit.format import Invalid, jsonl
from audit.format.leaves import Record, timestamp
from audit.models import Archive, Event, Tally
from audit.query import Query, id_range
from audit.text import storable
from audit.verification.state import current_status
from audit.visibility import team_field

FORMATS = ("jsonl", "csv", "effects", "evidence")
WITH_PROOFS = ("jsonl", "evidence")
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


class Caveat(NamedTuple):
    """Something that the reader of an export has to know."""

    text: str
    # For the name of a downloaded file. A spreadsheet has no other place where it would be seen.
    suffix: str


@dataclass(frozen=True)
class Export:
    lines: Iterator[str]
    caveats: list[Caveat]


def export(actor: Actor, query: Query, format: str, progress: Progress = lambda *_: None) -> Export:
    """Record the export in the trail, and return it. Raises Invalid and ValidationError.

    It is recorded before any line is given out. An export of the whole trail ends with that record.
    """
    task = only_task(query)
    if format == "evidence" and task is None:
        raise ValidationError(
            gettext("Evidence is of one task. Give its id as task, and nothing else.")
        )
    own_id, archives_at_start = record(actor, query, format), _archive_names()
    seal = sealing.check_key_and_seal() if format in WITH_PROOFS else None
    of_task = evidence.gather(task) if task else None
    caveats = caveats_for(query, of_task)
    only = Q(action__in=SUCCESS_ACTIONS) if format == "effects" else Q()
    last_id = own_id - 1 if query.given else own_id
    batches = _matching_batches(query.match & query.in_scope & only, last_id, progress)
    if seal is None:
        events = _unless_archived_meanwhile(batches, archives_at_start)
        rows = (_column_values(event) for batch in events for event in batch)
        if format == "csv":
            return Export(csv_lines(EVENT_COLUMNS, rows), caveats)
        return Export(csv_lines(EFFECT_COLUMNS, filter(_is_effect, rows)), caveats)

    about: dict[str, Any] = {
        "query": query.given,
        "left_out": str(search.count_left_out(query)) or None,
        "warning": _failed_verification(),
    }
    if of_task:
        # The file has to hold just what its tallies count, and those are of the evidence's moment.
        seal, with_relatives = of_task.seal or seal, format == "evidence"
        about["evidence"] = of_task.header(with_relatives)
        batches = tree.in_batches(of_task.intact_ids(with_relatives))
    sealed = tree.Tree(seal)
    events = _unless_archived_meanwhile(batches, archives_at_start)
    proven = (event for batch in events for event in sealed.prove(batch))
    return Export(jsonl.write_lines(seal.note, about, proven, signing.signer()), caveats)


@transaction.atomic
def record(actor: Actor, query: Query, format: str) -> int:
    """Record an export in the trail. Returns the event's id."""
    # Its query may quote the work that it has searched.
    team = trail.team_for_overseers() if query.teams.is_all else query.teams.only_team
    body = {"format": format, "query": query.given} | team_field(team)
    return trail.append("audit.exported", actor, body)


def only_task(query: Query) -> UUID | None:
    """Return the task, if the query asks for one task and nothing else."""
    if query.only_task is None:
        return None
    lowest, highest = id_range(query.only_task)
    if lowest == highest:
        return lowest
    in_range = Q(task__range=(lowest, highest))
    with_events = Event.objects.filter(in_range).values_list("task", flat=True)
    tasks = list(with_events.union(Tally.objects.filter(in_range).values_list("task"))[:2])
    return tasks[0] if len(tasks) == 1 else None


def caveats_for(query: Query, of_task: Evidence | None = None) -> list[Caveat]:
    """Return what the reader of this query's export has to know."""
    incomplete = ""
    if of_task and of_task.problems:
        incomplete = f"Its events are not complete. {of_task.problems[0]}"
    caveats = [
        Caveat(str(search.count_left_out(query)), "without-archives"),
        Caveat(incomplete, "incomplete"),
        Caveat(_failed_verification() or "", "failed-verification"),
    ]
    return [caveat for caveat in caveats if caveat.text]


def csv_lines(columns: list[str], rows: Iterable[dict[str, Any]]) -> Iterator[str]:
    """Yield these columns of the rows as CSV that is safe to open in a spreadsheet."""
    # Without the BOM, Excel reads the file in the computer's own code page.
    yield "\ufeff" + ",".join(columns) + "\r\n"
    for row in rows:
        line = io.StringIO()
        csv.writer(line).writerow(_csv_cell(name, row.get(name)) for name in columns)
        yield line.getvalue()


def _failed_verification() -> str | None:
    result = current_status().result
    if not (result and result.findings):
        return None
    return f"The trail failed its verification of {timestamp(result.at)}. {result.findings[0]}"


def _column_values(record: Record) -> dict[str, Any]:
    """Return an event's values by column name, for both of the CSV formats."""
    event = Event(body=read_body(record.body))
    body, money = event.body, event.mapping("amount")
    checkers = ", ".join(event.texts("approved_by"))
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
        "makers": ", ".join(event.texts("makers")),
    }


def _is_effect(success: dict[str, Any]) -> bool:
    """Whether a successful call changed something, and did not just reuse an earlier result."""
    return success.get("effect", "read") != "read" and not success.get("repeats")


def _matching_batches(match: Q, last_id: int, progress: Progress) -> Iterator[list[Record]]:
    """Yield the matching events up to this id, in order.

    Each range of ids has its own query, so no cursor or snapshot is held while a slow client reads.
    """
    events = Event.objects.filter(match, pk__lte=last_id)
    first_id = Event.objects.aggregate(first=Min("pk"))["first"]
    total = last_id + 1 - first_id
    for start in range(first_id, last_id + 1, IDS_AT_ONCE):
        end = start + IDS_AT_ONCE
        ids = events.filter(pk__gte=start, pk__lt=end).values_list("pk", flat=True)
        yield from tree.in_batches(sorted(ids))
        progress(min(end - first_id, total), total)


def _unless_archived_meanwhile(
    batches: Iterator[list[Record]], archives_at_start: set[str]
) -> Iterator[list[Record]]:
    """Yield the batches, and then raise Invalid if they may have missed events that were moved."""
    yield from batches
    if _archive_names() != archives_at_start:
        raise Invalid("Events were archived or restored during the export. Export again.")


def _archive_names() -> set[str]:
    return set(Archive.objects.values_list("name", flat=True))


def _csv_cell(column: str, value: Any) -> str:
    if isinstance(value, dict | list | bool):
        value = json.dumps(value, ensure_ascii=False)
    text = storable("" if value is None else str(value))
    if len(text) > MAX_CELL_CHARS:
        text = f"{text[:MAX_CELL_CHARS]}… (cut; the JSON Lines export has all of it)"
    is_number = column == "amount" and re.fullmatch(r"-[\d.]+", text)
    return f"'{text}" if FORMULA.match(text) and not is_number else text
