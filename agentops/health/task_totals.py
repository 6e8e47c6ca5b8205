"""Keeps the cost of the health figures the same, however many tasks have ended in their range.

1. When a task ends, a trigger writes a `TaskTotalChange` in the same transaction. If the row of an
   ended task is ever changed or deleted, the trigger first takes back what it had added.
2. The clock calls `add_changes`, which moves those changes into the `TaskTotal` of their hour.
3. `figures.finished_task_groups` reads the totals and the changes together. So the figures are
   always exact, and a clock that is behind only makes them slower.

The trigger does not write to a total itself, because tasks that end together would then wait for
each other's commit. It is made by the migration `0004_task_totals`.
"""

from datetime import UTC, datetime, timedelta

from django.db import connection

from agentops.tasks.job_conditions import Condition
from agentops.tasks.models import SUMMED

HOUR = timedelta(hours=1)
ADD_SECONDS = 5
MAX_CHANGES_PER_RUN = 20_000
HAS_WORK = Condition("(SELECT max(id) FROM health_tasktotalchange) IS NOT NULL")

KEY = "hour, workflow, team, state, traits"
SUM_FIELDS = ["tasks", *SUMMED]
# The order of the key keeps two clocks from locking the same totals in opposite orders.
ADD_CHANGES = f"""
    WITH taken AS (
        DELETE FROM health_tasktotalchange WHERE id = ANY (ARRAY(
            SELECT id FROM health_tasktotalchange ORDER BY id LIMIT %s FOR UPDATE SKIP LOCKED
        )) RETURNING *
    )
    INSERT INTO health_tasktotal AS total ({KEY}, {", ".join(SUM_FIELDS)})
    SELECT {KEY}, {", ".join(f"sum({name})" for name in SUM_FIELDS)} FROM taken
    GROUP BY {KEY} ORDER BY {KEY}
    ON CONFLICT ({KEY}) DO UPDATE
    SET {", ".join(f"{name} = total.{name} + excluded.{name}" for name in SUM_FIELDS)}
"""


def add_changes() -> None:
    """Move one batch of changes into the totals."""
    with connection.cursor() as cursor:
        cursor.execute(ADD_CHANGES, [MAX_CHANGES_PER_RUN])


def next_hour(moment: datetime) -> datetime:
    """Return the start of the first hour that begins after this moment."""
    return moment.astimezone(UTC).replace(minute=0, second=0, microsecond=0) + HOUR
