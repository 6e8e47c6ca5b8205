"""Whether each part is at work, for /readyz and `agentops doctor`."""

from dataclasses import dataclass
from datetime import timedelta

from django.db import DatabaseError
from django.db.models import Min
from redis import RedisError

from agentops.sdk.durations import format_duration
from agentops.tasks import heartbeats, jobs, queue
from agentops.tasks.models import JobFailure, Task
from audit import sealing
from audit.now import now

PART_NAMES = ["database", "redis", "workers", "clock", "jobs"]
# Longer than a takeover or a restart.
MAX_DUE_AGE = timedelta(minutes=1)
MAX_SEAL_AGE = timedelta(seconds=30)


@dataclass(frozen=True)
class PartStatus:
    is_ok: bool
    detail: str


def check_parts() -> dict[str, PartStatus]:
    try:
        alive, due, unsealed = heartbeats.count_by_part(), due_age(), seal_age()
        failures = jobs.current_failures()
    except DatabaseError:
        unknown = PartStatus(False, "Without the database, this is not known.")
        lost = PartStatus(False, "The database does not answer.")
        return dict(zip(PART_NAMES, [lost, _redis(), unknown, unknown, unknown], strict=True))
    workers = _running(
        "worker",
        alive["worker"],
        due > MAX_DUE_AGE and f"work has been due for {format_duration(due)}",
    )
    clock = _running(
        "clock",
        alive["clock"],
        unsealed > MAX_SEAL_AGE and f"events have waited {format_duration(unsealed)} for a seal",
    )
    database = PartStatus(True, "The database answers.")
    return dict(zip(PART_NAMES, [database, _redis(), workers, clock, _jobs(failures)], strict=True))


def due_age() -> timedelta:
    """How long the oldest task that needs a worker has been without one."""
    free = Task.objects.filter(lease_expires_at=None).aggregate(at=Min("wake_at"))["at"]
    orphaned = Task.objects.aggregate(at=Min("lease_expires_at"))["at"]
    moment = now()
    age: timedelta = moment - min(filter(None, [moment, free, orphaned]))
    return age


def seal_age() -> timedelta:
    """How long the oldest event that is not sealed has waited."""
    since = sealing.current_status().waiting_since
    return max(now() - since, timedelta()) if since else timedelta()


def _redis() -> PartStatus:
    try:
        queue.redis_client().ping()
    except RedisError:
        return PartStatus(False, "Redis does not answer, so no task starts.")
    return PartStatus(True, "Redis answers.")


def _jobs(failures: list[JobFailure]) -> PartStatus:
    if not failures:
        return PartStatus(True, "No background job is reported as failing.")
    # Anyone may read /readyz, so it names the jobs, and neither their items nor their errors.
    names = ", ".join(f'"{failure.job}"' for failure in failures)
    return PartStatus(False, f"These background jobs are failing: {names}.")


def _running(part: str, count: int, trouble: str | bool) -> PartStatus:
    if not count:
        return PartStatus(False, f"No {part} is running. Start `agentops up` or `agentops {part}`.")
    running = f"{count} {part}{'s are' if count > 1 else ' is'} running"
    return PartStatus(not trouble, f"{running}, but {trouble}." if trouble else f"{running}.")
