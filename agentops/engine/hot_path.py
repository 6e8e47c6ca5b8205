"""Calls the database functions in migrations/0001_hot_path.sql."""

import json
import threading
from datetime import datetime, timedelta
from typing import Any

import psycopg
from django.db import connection
from psycopg.rows import TupleRow
from psycopg_pool import ConnectionPool

from agentops.engine.calling import Answer
from agentops.engine.clearance import Clearance
from agentops.engine.leases import Lease, Unwind, term
from agentops.engine.outages import persistently
from agentops.engine.retries import Sequel
from agentops.engine.turn import Turn
from agentops.guards import breakers
from agentops.guards.declared import OutsideTool
from agentops.sdk.tools import Tool
from agentops.tasks.models import Step, StepStatus
from audit.text import storable

# More would only contend for the interpreter; more workers are the way to more speed.
MAX_CONNECTIONS = 4

ADMIT = f"SELECT * FROM agentops_admit({', '.join(['%s'] * 26)})"
RECORD = f"SELECT * FROM agentops_record({', '.join(['%s'] * 17)})"

_pool: ConnectionPool[psycopg.Connection[TupleRow]] | None = None
_opening = threading.Lock()


class Halted(Exception):
    """The kill switch is tripped."""


class Stopped(Exception):
    """The task has been paused, or has been given another ending."""


class Outdated(Exception):
    """The gate judged by a policy that has been replaced."""


class Broken(Exception):
    """The breaker with this id is open."""


class Full(Exception):
    """The limit of this name has no room."""


REFUSALS = {"fenced": Unwind, "stopped": Stopped, "halted": Halted}
REFUSALS |= {"outdated": Outdated, "broken": Broken, "full": Full}


def admit(
    turn: Turn, step: Step, tool: Tool[..., Any], clearance: Clearance, event: dict[str, Any]
) -> datetime:
    """Start the step's next attempt, and return its deadline."""
    # An outside agent holds the lease itself while it makes the call, and cannot renew it.
    lease = timedelta(seconds=tool.timeout) if isinstance(tool, OutsideTool) else term()
    demands = [demand.for_admission() for demand in clearance.demands]
    verdict, objector, step_id, deadline = _call(
        ADMIT,
        [
            *(turn.lease.task_id, turn.lease.fence, lease, turn.is_planning),
            *(step.position, str(step.kind), step.label, step.undoes_id, step.tool, step.effect),
            *(step.proposal, json.dumps(step.input)),
            *(step.idempotency_key, storable(step.summary), storable(step.reasoning)),
            *(step.confidence, step.tries + 1, timedelta(seconds=tool.timeout)),
            *(step.edits, step.makers, clearance.policy_version, breakers.name_of(tool)),
            *(json.dumps(demands), json.dumps(clearance.use)),
            json.dumps(step.amount),
            _row(event),
        ],
    )
    if verdict != "admitted":
        raise REFUSALS[verdict](objector)
    step.pk, step.status, step.tries = step_id, StepStatus.RUNNING, step.tries + 1
    admitted_until: datetime = deadline
    return admitted_until


def record(
    lease: Lease,
    step: Step,
    tool: Tool[..., Any],
    answer: Answer,
    after: Sequel,
    event: dict[str, Any],
) -> tuple[bool, bool]:
    """End the running attempt, and store the step as it stands.

    Returns whether the lease was still held, and whether the tool's breaker counts any failures.
    """
    verdict, step.due_at, is_watched = _call(
        RECORD,
        [
            *(lease.task_id, lease.fence, term(), step.pk),
            *(step.tries, after.outcome.value, answer.duration, answer.abandoned),
            *(str(step.status), step.in_doubt, after.pause, json.dumps(step.output)),
            *(step.error_kind, step.error, step.faults, breakers.name_of(tool)),
            _row(event),
        ],
    )
    return verdict == "recorded", bool(is_watched)


def close() -> None:
    global _pool
    if _pool:
        _pool.close()
    _pool = None


def _row(event: dict[str, Any]) -> str:
    return json.dumps(event | {"body": json.dumps(event["body"])}, default=str)


def _call(statement: str, arguments: list[Any]) -> TupleRow:
    def send() -> TupleRow:
        with _connections().connection() as database:
            (row,) = database.execute(statement, arguments, prepare=True)
            return row

    return persistently(send)


def _connections() -> ConnectionPool[psycopg.Connection[TupleRow]]:
    # Not Django's pool, which prepares nothing and spends a round trip on checking each loan.
    global _pool
    with _opening:
        if _pool is None:
            options = connection.get_connection_params()
            options |= {"autocommit": True, "prepare_threshold": 0}
            del options["cursor_factory"], options["context"]
            _pool = ConnectionPool(
                kwargs=options,
                min_size=1,
                max_size=MAX_CONNECTIONS,
                timeout=5,
                reconnect_timeout=2,
                open=True,
            )
        return _pool
