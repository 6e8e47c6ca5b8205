"""Checks whether each part of the installation works, for /readyz and `agentops doctor`."""

from dataclasses import dataclass
from datetime import timedelta

from django.db import DatabaseError
from django.db.models import Min
from redis import RedisError

from agentops.tasks import heartbeats, jobs, queue
from agentops.tasks.models import JobFailure, Task
from audit import phrases, sealing
from audit.now import now

PART_NAMES = ["database", "redis", "workers", "clock", "jobs"]
# Longer than a takeover or a restart.
MAX_DUE_AGE = timedelta(minutes=1)
MAX_SEAL_AGE = timedelta(seconds=30)


@dataclass(frozen=True)
class PartStatus:
    """Whether a part works, and a sentence about it that anyone may read."""

    is_ok: bool
    detail: str


def check_parts() -> dict[str, PartStatus]:
    """Return the status of each of the PART_NAMES."""
    try:
        alive, due, unsealed = heartbeats.count_by_part(), due_age(), seal_age()
        failures = jobs.current_failures()
    except DatabaseError:
        unknown = PartStatus(False, "Without the database, this is not known.")
        return dict.fromkeys(PART_NAMES, unknown) | {
            "database": PartStatus(False, "The database does not answer."),
            "redis": _check_redis(),
        }
    worker_trouble = clock_trouble = None
    if due > MAX_DUE_AGE:
        worker_trouble = f"work has been due for {phrases.duration(due)}"
    if unsealed > MAX_SEAL_AGE:
        clock_trouble = f"events have waited {phrases.duration(unsealed)} for a seal"
    return {
        "database": PartStatus(True, "The database answers."),
        "redis": _check_redis(),
        "workers": _check_processes("worker", alive["worker"], worker_trouble),
        "clock": _check_processes("clock", alive["clock"], clock_trouble),
        "jobs": _check_jobs(failures),
    }


def due_age() -> timedelta:
    """Return how long the oldest task that needs a worker has been without one."""
    free = Task.objects.filter(lease_expires_at=None).aggregate(at=Min("wake_at"))["at"]
    orphaned = Task.objects.aggregate(at=Min("lease_expires_at"))["at"]
    moment = now()
    age: timedelta = moment - min(filter(None, [moment, free, orphaned]))
    return age


def seal_age() -> timedelta:
    """Return how long the oldest event that is not sealed has waited."""
    since = sealing.current_status().waiting_since
    return max(now() - since, timedelta()) if since else timedelta()


def _check_redis() -> PartStatus:
    try:
        queue.redis_client().ping()
    except RedisError:
        return PartStatus(False, "Redis does not answer, so no task starts.")
    return PartStatus(True, "Redis answers.")


def _check_jobs(failures: list[JobFailure]) -> PartStatus:
    if not failures:
        return PartStatus(True, "No background job is reported as failing.")
    # Anyone may read /readyz, so it names the jobs, and neither their items nor their errors.
    names = ", ".join(f'"{failure.job}"' for failure in failures)
    return PartStatus(False, f"These background jobs are failing: {names}.")


def _check_processes(part: str, count: int, trouble: str | None) -> PartStatus:
    if not count:
        return PartStatus(False, f"No {part} is running. Start `agentops up` or `agentops {part}`.")
    running = f"{count} {part}s are running" if count > 1 else f"1 {part} is running"
    if trouble:
        return PartStatus(False, f"{running}, but {trouble}.")
    return PartStatus(True, f"{running}.")
