"""Background jobs: work that a clock or a worker repeats, and what happens when it fails.

1. `job_runner.start` calls `Job.run` again and again in a thread. Most of the clock's jobs sleep
   in between until they may have work, which `job_conditions` finds out.
2. The job's function passes its items, such as schedules, to `handle_each`.
3. An item that raises is logged and put aside, and the job goes on with the next one. The item is
   tried again after a pause that grows. It is forgotten once it succeeds or needs no more work.
4. `Job.problem` says what has kept failing, or is stuck. `job_runner` stores that as a
   `JobFailure`, which the probes, the alerts and the console read through `current_failures`.

What is put aside is remembered only in memory. Another clock, or this one after a restart, tries
each item at once and finds out for itself.
"""

import logging
import sys
import threading
import traceback
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from time import monotonic

import psycopg
from django.db import Error, InterfaceError, OperationalError, connection

from agentops.db.connections import connection_scope
from agentops.sdk.errors import message_of
from agentops.tasks.models import JobFailure
from audit.now import Now
from audit.redact import masked

logger = logging.getLogger(__name__)

# The pause before a failed item is tried again doubles from the first of these to the second.
MIN_PAUSE_SECONDS, MAX_PAUSE_SECONDS = 1, 30
# A failure that the next tries mend, such as a deadlock, is logged and not reported.
REPORT_AFTER_SECONDS = 3
# A job is stuck when it has finished no item, or has not reached the database, for this long.
STUCK_SECONDS = 60
MAX_LOCK_WAIT_SECONDS = 5
MAX_TRACEBACKS_PER_MINUTE = 10
MAX_ERROR_CHARS = 300
# PostgreSQL's codes for: connection lost, out of disk or memory, shutting down, read-only standby.
OUTAGE_CODES = ("08", "53", "57P", "25006")
# The name under which the job's own function counts as an item.
WHOLE_JOB = ""

Work = Callable[[], object]


@dataclass(frozen=True)
class Problem:
    """The oldest thing that is wrong with a job, and how many things are."""

    item: str
    error: str
    seconds: float
    # The stack of its thread, if it is stuck.
    stack: str = ""
    count: int = 1


@dataclass
class Failure:
    """An item's failed tries in a row. Times are `time.monotonic()`."""

    first_at: float
    last_at: float = 0
    pause: float = 0
    error: str = ""
    is_outage: bool = False
    is_logged: bool = False
    # It is remembered until then even if the job's runs no longer come across the item.
    kept_until: float = 0

    @property
    def has_lasted(self) -> bool:
        """Whether it has gone on for long enough to be reported."""
        patience = STUCK_SECONDS if self.is_outage else REPORT_AFTER_SECONDS
        return self.last_at - self.first_at >= patience


@dataclass(eq=False)
class Run:
    """One call of a job's function, or one item that it has handed to another thread."""

    job: "Job"
    item: str = WHOLE_JOB
    is_detached: bool = False
    may_take_long: bool = False
    progressed_at: float = field(default_factory=lambda: monotonic())
    seen: set[str] = field(default_factory=set)
    thread_id: int = 0

    def seconds_without_progress(self) -> float:
        return 0 if self.may_take_long else monotonic() - self.progressed_at

    def stack(self) -> str:
        """Return the stack that the run's thread has now."""
        frame = sys._current_frames().get(self.thread_id)
        return "".join(traceback.format_stack(frame)) if frame else ""


_current_run: ContextVar[Run | None] = ContextVar("current_run", default=None)


class Job:
    """A named function that is repeated, with its failures in this process."""

    def __init__(self, name: str, work: Work) -> None:
        self.name, self.work = name, work
        self._lock = threading.Lock()
        self._runs: list[Run] = []
        self._failures: dict[str, Failure] = {}
        self._logged_at: deque[float] = deque(maxlen=MAX_TRACEBACKS_PER_MINUTE)

    def run(self) -> bool:
        """Call the job's function once, and return whether it got to its end. Never raises."""
        run = self._begin(Run(self))
        if not self._perform(run, self.work):
            return False
        with self._lock:
            # The rest have been done by another clock, or no longer need doing.
            still_there = run.seen | {other.item for other in self._runs}
            self._failures = {
                item: failure
                for item, failure in self._failures.items()
                if item in still_there or failure.kept_until > monotonic()
            }
        return True

    def problem(self) -> Problem | None:
        """Return what should be reported about this job now, if anything."""
        with self._lock:
            found = {
                item: Problem(item, failure.error, monotonic() - failure.first_at)
                for item, failure in self._failures.items()
                if failure.has_lasted
            }
            for run in self._runs:
                if (seconds := run.seconds_without_progress()) >= STUCK_SECONDS:
                    error = "It is stuck: it has neither finished nor raised an error."
                    found[run.item] = Problem(run.item, error, seconds, run.stack())
        if not found:
            return None
        return replace(max(found.values(), key=lambda one: one.seconds), count=len(found))

    def may_have_problem(self) -> bool:
        """Return whether anything has failed, or is halfway to being stuck."""
        with self._lock:
            slowest = max((run.seconds_without_progress() for run in self._runs), default=0)
            return bool(self._failures) or slowest >= STUCK_SECONDS / 2

    def is_settled(self) -> bool:
        """Return whether nothing has failed, and nothing is under way that still could."""
        with self._lock:
            return not (self._failures or self._runs)

    def stuck_items(self) -> int:
        """Return how many runs a stuck item is keeping from the items after it."""
        with self._lock:
            return sum(
                run.item != WHOLE_JOB and run.seconds_without_progress() >= STUCK_SECONDS
                for run in self._runs
                if not run.is_detached
            )

    def excuse_outage(self) -> None:
        """Forget the failures and the waiting that an outage of the database explains."""
        with self._lock:
            self._failures = {item: f for item, f in self._failures.items() if not f.is_outage}
            for run in self._runs:
                run.progressed_at = monotonic()

    def _is_ready(self, item: str) -> bool:
        with self._lock:
            failure = self._failures.get(item)
            is_put_aside = failure is not None and monotonic() < failure.last_at + failure.pause
            return not is_put_aside and all(run.item != item for run in self._runs)

    def _begin(self, run: Run) -> Run:
        with self._lock:
            self._runs.append(run)
        return run

    def _perform(self, run: Run, work: Work) -> bool:
        def work_and_disconnect() -> None:
            with connection_scope():
                work()

        run.thread_id = threading.get_ident()
        token = _current_run.set(run)
        try:
            return self._try_item(run, run.item, work_and_disconnect, MAX_PAUSE_SECONDS)
        finally:
            _current_run.reset(token)
            with self._lock:
                self._runs.remove(run)

    def _try_item(self, run: Run, item: str, work: Work, max_pause: float) -> bool:
        outer_item = run.item
        run.item, run.progressed_at = item, monotonic()
        try:
            work()
        except BaseException as error:  # An app's `sys.exit()` must not end the thread either.
            self._put_aside(run, item, error, max_pause)
            return False
        finally:
            run.item, run.progressed_at = outer_item, monotonic()
        with self._lock:
            self._failures.pop(item, None)
        return True

    def _put_aside(self, run: Run, item: str, error: BaseException, max_pause: float) -> None:
        moment = monotonic()
        with self._lock:
            failure = self._failures.setdefault(item, Failure(first_at=moment))
            failure.last_at, failure.error = moment, _describe(error)
            failure.pause = min(max(2 * failure.pause, MIN_PAUSE_SECONDS), max_pause)
            failure.is_outage = is_outage(error)
            failure.kept_until = moment + 2 * MAX_PAUSE_SECONDS if run.is_detached else 0
            is_own_fault = not failure.is_outage or failure.has_lasted
            must_log = is_own_fault and not failure.is_logged and self._has_room_in_log()
            if must_log:
                failure.is_logged = True
                self._logged_at.append(moment)
        if must_log:
            where = f" on {item}" if item else ""
            message = 'The job "%s" failed%s, and will try again.'
            logger.error(message, self.name, where, exc_info=error)
        if failure.is_outage:
            _log_outage(error)
            # The next item needs a connection that works.
            with suppress(Error):
                connection.close()

    def _has_room_in_log(self) -> bool:
        is_full = len(self._logged_at) == MAX_TRACEBACKS_PER_MINUTE
        return not is_full or monotonic() - self._logged_at[0] >= 60


def handle_each(items: Mapping[str, Work], max_pause: float = MAX_PAUSE_SECONDS) -> None:
    """Do the work of each item in turn. One that fails is put aside, and the rest go on.

    A key names its item for people, such as "the schedule nightly", and is the same on every run.
    Outside a job, as in a test, there is nobody to try again, so the first error is raised once
    every item has been tried.
    """
    if run := _current_run.get():
        for item, work in items.items():
            if is_ready(item):
                run.job._try_item(run, item, work, max_pause)
        return
    errors = []
    for work in items.values():
        try:
            work()
        except Exception as error:
            errors.append(error)
    if errors:
        raise errors[0]


def is_ready(item: str) -> bool:
    """Return whether the current job may work on the item: it is not put aside or under way."""
    if (run := _current_run.get()) is None:
        return True
    run.seen.add(item)
    return run.job._is_ready(item)


def detach(item: str, work: Work, *, may_take_long: bool = False) -> Work:
    """Wrap an item's work for another thread, so that its failure still counts for this job.

    The item is under way from now on, so the result must be called. Ask `is_ready` first.
    """
    if (current := _current_run.get()) is None:
        return work
    job = current.job
    run = job._begin(Run(job, item, is_detached=True, may_take_long=may_take_long))
    return lambda: job._perform(run, work)


def batch_size(wanted: int) -> int:
    """Return how many items to fetch, so that those which are put aside cannot fill the batch."""
    run = _current_run.get()
    return wanted + (len(run.job._failures) if run else 0)


def limit_lock_waits() -> None:
    """Make this transaction fail if a row stays locked, so that the job goes on to other items."""
    with connection.cursor() as cursor:
        cursor.execute(f"SET LOCAL lock_timeout = '{MAX_LOCK_WAIT_SECONDS}s'")


def current_failures() -> list[JobFailure]:
    """Return the oldest failure of each job that is failing in any process, by the job's name."""
    current = JobFailure.objects.filter(expires_at__gt=Now())
    return list(current.order_by("job", "since").distinct("job"))


def is_outage(error: BaseException) -> bool:
    """Return whether the error says that the database is away, and nothing about the work."""
    code = getattr(error, "sqlstate", None) or getattr(error.__cause__, "sqlstate", None)
    if isinstance(code, str):
        return code.startswith(OUTAGE_CODES)
    return isinstance(error, OperationalError | InterfaceError | psycopg.OperationalError)


_outage_logged_at: float | None = None


def _log_outage(error: BaseException) -> None:
    """Log one line a minute for the whole process, however many of its jobs are waiting."""
    global _outage_logged_at
    if _outage_logged_at is None or monotonic() - _outage_logged_at >= 60:
        _outage_logged_at = monotonic()
        logger.warning("Background jobs are waiting for the database: %s", _describe(error))


def _describe(error: BaseException) -> str:
    # Later lines, such as PostgreSQL's DETAIL, may quote whole rows. The log has them.
    first_line = message_of(error).partition("\n")[0]
    text: str = masked({"text": f"{type(error).__name__}: {first_line}"})["text"]
    return text[:MAX_ERROR_CHARS]
