"""Stores a new task with its first events in one round trip, where the ORM would take five."""

from collections.abc import Sequence

from django.db import DEFAULT_DB_ALIAS

from agentops.db import statements
from agentops.tasks import optimistic_writes, queue
from agentops.tasks.models import Task
from audit import trail

TIMES = ["created_at", "wake_at", "sent_at"]
FIELDS = [name for name in optimistic_writes.FIELDS if name not in TIMES]
# A task without a lease is due at once, as after `queue.mark_due`.
INSERT = f"""
    WITH inserted AS (
        INSERT INTO tasks_task ({", ".join(FIELDS)}, created_at, wake_at, sent_at)
        SELECT {", ".join(FIELDS)}, moment,
            CASE WHEN lease_expires_at IS NULL THEN moment END,
            CASE WHEN lease_expires_at IS NULL THEN moment END
        FROM json_populate_record(NULL::tasks_task, $1::json->'fields'), agentops_now() moment
        ON CONFLICT (id) DO NOTHING
        RETURNING created_at, wake_at, sent_at
    )
    SELECT created_at, wake_at, sent_at, {optimistic_writes.APPEND_EVENTS} FROM inserted
"""


def insert_and_queue(task: Task, events: Sequence[trail.EventRow]) -> None:
    """Commit the task and its events, and queue it unless it comes with a lease."""
    values = optimistic_writes.stored_values(task, FIELDS)
    if inserted := statements.run(INSERT, {"fields": values, "events": events}):
        task.created_at, task.wake_at, task.sent_at, _ = inserted
    else:
        # The statement had committed, and was sent again because its answer was lost.
        task.refresh_from_db(fields=TIMES)
    task._state.adding, task._state.db = False, DEFAULT_DB_ALIAS
    if task.lease_expires_at is None:
        queue.send(task.pk, queue.Lane.of(task.priority))
