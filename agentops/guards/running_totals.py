"""Keeps the cost of a rolling limit the same, however many uses its window holds.

1. When admission has had to add up many uses, it starts a `RunningTotal` for that limit and key.
2. The clock calls `move_all`, which moves the total's two ends to those of the window.
3. `agentops_used` takes the total, and adds up only the uses between its ends and the window's.
4. If a use changes within a total's span, a trigger writes a `TotalCorrection` in the same
   transaction. So the result is always exact, and a clock that is behind only makes it slower.

The functions are in sql/.
"""

from functools import partial

from django.db import connection

from agentops.guards.models import RunningTotal
from agentops.tasks import jobs
from agentops.tasks.job_conditions import NOW, Condition

MOVE_SECONDS = 1
# Admissions wait while a total moves, so it moves only once an end is this many uses behind.
MIN_USES_PER_MOVE = 50
MAX_USES_PER_MOVE = 2000
MAX_MOVES_PER_RUN = 50
MOVE = "SELECT agentops_move_total(%s, %s, %s)"
# The cases in which that function does something: a total is out of date, or an end is behind.
HAS_WORK = Condition(
    f"""EXISTS (
        SELECT FROM guards_runningtotal, LATERAL (
            SELECT {NOW} - make_interval(secs => (definition ->> 'seconds')::float8) AS since
        ) AS its_window
        WHERE ends_at <= since
            OR policy_version <> (SELECT coalesce(max(number), 0) FROM guards_policyversion)
            OR EXISTS (SELECT FROM guards_use WHERE at > ends_at OFFSET {MIN_USES_PER_MOVE})
            OR EXISTS (
                SELECT FROM guards_use
                WHERE at > least(since, starts_at) AND at <= greatest(since, starts_at)
                OFFSET {MIN_USES_PER_MOVE}
            )
    )"""
)


def move_all() -> None:
    """Bring each running total up to date, or nearer to that. Delete those that are not needed."""
    totals = RunningTotal.objects.values_list("pk", "definition__name")
    jobs.handle_each(
        {f"the total {id} of the limit {name}": partial(_move, id) for id, name in totals}
    )


def _move(total_id: int) -> None:
    with connection.cursor() as cursor:
        for _ in range(MAX_MOVES_PER_RUN):
            cursor.execute(MOVE, [total_id, MIN_USES_PER_MOVE, MAX_USES_PER_MOVE])
            if cursor.fetchone()[0]:
                return
