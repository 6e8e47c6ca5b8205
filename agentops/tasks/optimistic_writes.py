"""Changing a task without locking it: read its row, and write it if nobody else has meanwhile.

The ORM would take six round trips for this, and more time than ten empty steps do.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from typing import Any
from uuid import UUID

from django.db import DEFAULT_DB_ALIAS

from agentops.db import statements
from agentops.tasks.models import Task
from agentops.tasks.models.report import ReportField
from audit import trail
from audit.fields import AnyJson, MessageField, MessageListField
from audit.text_or_message import TextOrMessageField

FIELDS = {field.attname: field for field in Task._meta.fields}
# The columns that hold JSON in their text. psycopg decodes all the others itself.
ENCODED_FIELDS = (AnyJson, MessageField, MessageListField, ReportField, TextOrMessageField)
DECODERS = [f.from_db_value if isinstance(f, ENCODED_FIELDS) else None for f in FIELDS.values()]
# A row's xmin names the transaction that last wrote it.
READ = """
    SELECT xmin::text, agentops_now(), {condition}, {columns}
    FROM tasks_task task WHERE id = ($1::json #>> '{{}}')::uuid
"""
APPEND_EVENTS = """ARRAY(
    SELECT audit_append(event, agentops_now())
    FROM json_populate_recordset(NULL::audit_event, $1::json->'events') event
)"""
WRITE = """
    WITH written AS (
        UPDATE tasks_task
        SET ({fields}) = (
            SELECT {fields} FROM json_populate_record(NULL::tasks_task, $1::json->'fields')
        )
        WHERE id = ($1::json->>'task')::uuid AND xmin = ($1::json->>'version')::xid
        RETURNING 1
    )
    SELECT {append_events} FROM written
"""


@dataclass(frozen=True)
class Snapshot:
    """A task as it was read, with what `write` needs to notice a later change."""

    task: Task
    version: str
    at: datetime
    meets_condition: bool


def read(task_id: UUID, condition: str) -> Snapshot | None:
    """Read the task, and whether it meets the condition. Returns None if there is no such task.

    The condition is SQL about the row `task`. It must never contain anyone's input.
    """
    if (found := statements.run(_read_statement(condition), task_id)) is None:
        return None
    version, at, meets_condition, *stored = found
    values = [decode(v) if decode else v for v, decode in zip(stored, DECODERS, strict=True)]
    task = Task.from_db(DEFAULT_DB_ALIAS, list(FIELDS), values)
    return Snapshot(task, version, at, bool(meets_condition))


def write(snapshot: Snapshot, fields: Sequence[str], events: Sequence[trail.EventRow]) -> bool:
    """Store these fields of the task with their events. Returns False if its row has changed."""
    task = snapshot.task
    values = stored_values(task, fields)
    document = {"task": task.pk, "fields": values, "version": snapshot.version, "events": events}
    return statements.run(_write_statement(*fields), document) is not None


def stored_values(task: Task, fields: Iterable[str]) -> dict[str, Any]:
    """Return these fields of the task as their columns hold them."""
    return {name: FIELDS[name].get_prep_value(getattr(task, name)) for name in fields}


@cache
def _read_statement(condition: str) -> str:
    return READ.format(condition=condition, columns=", ".join(FIELDS))


@cache
def _write_statement(*fields: str) -> str:
    return WRITE.format(fields=", ".join(fields), append_events=APPEND_EVENTS)
