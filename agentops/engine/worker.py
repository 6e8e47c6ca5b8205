"""The worker process: it takes tasks from the queue, and from workers that have gone silent.

For each task it does the following:

1. `run_task` takes the lease, and keeps it renewed while `execute` runs.
2. A paused task is parked, and one that is failing or cancelled goes to `cancel_or_fail`.
3. Any other task's workflow is replayed in a thread of its own, while this thread watches the
   workflow's time limit. If that thread has been kept from an earlier execution, it is resumed.
"""

import logging
import os
import signal
import sys
import threading
import warnings
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from datetime import timedelta
from functools import partial
from pathlib import Path
from uuid import UUID

from celery.exceptions import SecurityWarning
from celery.signals import setup_logging, worker_shutting_down
from django.conf import settings
from django.db import DatabaseError, OperationalError, connection, transaction

from agentops.db import statements
from agentops.db.connections import connection_scope
from agentops.engine import (
    cancel_or_fail,
    group_commit,
    hosted_calls,
    kept_workflows,
    lease_renewer,
    leases,
    step_runner,
    worker_affinity,
)
from agentops.engine.execution import Execution, Unwind, park, requeue
from agentops.engine.kept_workflows import KeptWorkflow
from agentops.engine.replay import Replay
from agentops.engine.tool_threads import run_in_thread
from agentops.sdk.workflows import DEFAULT_TIMEOUT_SECONDS
from agentops.stack.errors import StackError
from agentops.tasks import endings, heartbeats, job_runner, jobs, queue
from agentops.tasks.errors import ErrorText
from agentops.tasks.models import Attempt, Ending, Outcome, StepStatus, Task, WaitingFor

logger = logging.getLogger(__name__)

# After this long a task goes to the back of the queue, so that long ones cannot fill a worker.
TIME_SLICE_SECONDS = 10
TAKEOVER_CHECK_SECONDS = 0.5
# It gives NULL if no task has a lease.
HAS_A_LEASE_EXPIRED = "SELECT min(lease_expires_at) <= agentops_now() FROM tasks_task"
# The time between checks on a running workflow. One that is stuck in its own code notices a
# cancel within the longer of the two.
MIN_WATCH_SECONDS, MAX_WATCH_SECONDS = 0.5, 30

held_leases = lease_renewer.HeldLeases()
stopping = threading.Event()


@connection_scope()
def run_task(task_id: UUID | str, time_slice: float = TIME_SLICE_SECONDS) -> None:
    """Run the task until it waits, ends or has had its time slice. Do nothing if it is not due."""
    try:
        if task := leases.acquire(UUID(str(task_id))):
            # Reading the steps of a long task may take longer than a lease lasts.
            with held_leases.keeping(task.pk, task.fence), kept_workflows.take(task) as kept:
                kept_steps = kept.steps if kept else None
                execute(Execution(task, time_slice, stopping.is_set, kept_steps), kept)
    except DatabaseError as error:
        message = "Task %s will be looked at again, after: %r"
        logger.warning(message, task_id, error, extra={"task": str(task_id)})


def execute(execution: Execution, kept: KeptWorkflow | None = None) -> None:
    """Move a task on as far as it can go. This is where `Unwind` ends."""
    task = execution.task
    with suppress(Unwind), execution.in_engine():
        hosted_calls.withdraw_offer(task)
        if task.pause:
            _park_paused(execution)
        elif task.ending:
            cancel_or_fail.carry_out(execution)
        else:
            _run_workflow(execution, kept)


def _park_paused(execution: Execution) -> None:
    # Otherwise a dead worker's attempt would stay in flight for as long as the pause.
    if execution.steps and (last := execution.steps[-1]).status == StepStatus.RUNNING:
        tool = execution.find_tool(last.tool)
        # The workflow is not replayed here, so a `run.retrying` around the call is not known.
        step_runner.end_interrupted_attempt(execution, tool, last, tool.retry)
    with execution.lock_task() as task:
        park(task, WaitingFor.PAUSE, execution.task.pause)


def _run_workflow(execution: Execution, kept: KeptWorkflow | None) -> None:
    """Replay the workflow in another thread, so that one which never returns can be left behind."""
    replay = partial(Replay.run_here, execution)
    if execution.request:
        # An outside call runs no code of an app, so there is nothing to watch.
        copy_context().run(replay)
        return
    limit = execution.workflow.timeout if execution.workflow else DEFAULT_TIMEOUT_SECONDS

    def seconds_left() -> float:
        return limit - (execution.task.worked + execution.elapsed()).total_seconds()

    if seconds_left() <= 0:
        execution.end(Ending.ROLL_BACK, _timeout_error(limit))
    # This thread is about to wait, and must not keep a connection meanwhile.
    connection.close()
    if not (kept and kept.resume(execution)):
        run_in_thread(replay)
    is_done = execution.is_done
    while not is_done.wait(min(max(seconds_left(), MIN_WATCH_SECONDS), MAX_WATCH_SECONDS)):
        with suppress(OperationalError):
            _abandon_if_ending(execution, limit)


def _abandon_if_ending(execution: Execution, limit: float) -> None:
    """Leave a running workflow behind if its time is up, or if its task has been cancelled."""
    with execution.lock_task() as task:
        if task.worked >= timedelta(seconds=limit) and not task.ending:
            endings.request_ending(task, Ending.ROLL_BACK, _timeout_error(limit))
        # Cutting an attempt short would turn its answer into an unknown outcome.
        own = Attempt.objects.filter(step__task=task, outcome=Outcome.RUNNING, worker=task.worker)
        if task.ending and not own.exists():
            requeue(task)


def _timeout_error(seconds: float) -> str:
    return ErrorText.KIND_TIMEOUT(why=ErrorText.WORKED_TOO_LONG(seconds=f"{seconds:g}"))


class Takeovers:
    """Runs the tasks whose leases have expired, on threads that no backlog can fill."""

    def __init__(self, run: Callable[[UUID], None], threads: int) -> None:
        self.run = run
        self.threads = threads
        self.pool = ThreadPoolExecutor(threads, "takeover")
        self.running: dict[UUID, Future[object]] = {}
        self.skips_next_check = False

    def check(self) -> None:
        """Start the takeovers that are due. The usual case costs one prepared query, or none."""
        if self.skips_next_check:
            self.skips_next_check = False
            return
        ((has_expired,),) = statements.query(HAS_A_LEASE_EXPIRED)
        # A worker's lease lasts a second or more, so a new one cannot expire by the next check.
        self.skips_next_check = has_expired is None
        if has_expired:
            self.start_due()

    def start_due(self) -> None:
        """Start as many as there are free threads. If workers race, one of them gets the lease."""
        self.running = {id: future for id, future in self.running.items() if not future.done()}
        orphans = Task.objects.filter(leases.expired()).exclude(pk__in=self.running)
        # Taking a row that a frozen worker has locked would keep a connection waiting.
        unlocked = orphans.select_for_update(no_key=True, skip_locked=True)
        oldest_first = unlocked.order_by("lease_expires_at").values_list("pk", flat=True)
        free = self.threads - len(self.running)
        with transaction.atomic():
            ids = list(oldest_first[: jobs.batch_size(free)])
        for id in [id for id in ids if jobs.is_ready(f"the task {id}")][:free]:
            # As an item of this job, a takeover that raises is logged, put aside and reported.
            work = jobs.detach(f"the task {id}", partial(self.run, id), may_take_long=True)
            self.running[id] = self.pool.submit(work)


def serve(threads: int, ready_file: Path | None) -> None:
    """Run tasks until SIGTERM, and then let the attempts in flight end. A crash raises."""
    kept_workflows.is_enabled = group_commit.is_enabled = True
    queue.celery_app.task(name=queue.MESSAGE_NAME)(run_task)
    worker_shutting_down.connect(lambda **_: stopping.set(), weak=False)
    # With a receiver here, Celery leaves logging as the settings made it.
    setup_logging.connect(lambda **_: None, weak=False)
    warnings.simplefilter("ignore", SecurityWarning)
    # Takeovers begin before Celery has put in its own handler, and they too must be drained.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    with connection_scope():
        heartbeats.announce_ready("worker", ready_file)
        with suppress(DatabaseError):  # Those that wait for code also wake themselves.
            queue.wake_all(WaitingFor.CODE)
            # A deploy may have moved their tools, and then no host would ever claim their offers.
            queue.wake_all(WaitingFor.HOST)

    drained = threading.Event()
    renew = partial(held_leases.keep_renewer_running, renewer_settings())
    job_runner.start(renew, lease_renewer.SIGN_OF_LIFE_SECONDS, drained, "renew leases")
    beat = partial(heartbeats.beat, "worker")
    beating = job_runner.start(beat, heartbeats.BEAT_SECONDS, drained, "worker heartbeat")
    takeovers = Takeovers(run_task, threads)
    taking_over = job_runner.start(
        takeovers.check, TAKEOVER_CHECK_SECONDS, stopping, "take over tasks"
    )
    try:
        _consume_queue(threads)
    finally:
        stopping.set()
        taking_over.join()
        takeovers.pool.shutdown()
        drained.set()
        beating.join()
        statements.close()
        heartbeats.announce_stopped()


def _consume_queue(threads: int) -> None:
    celery_worker = queue.celery_app.Worker(
        hostname=heartbeats.process_name(),
        pool_cls="threads",
        concurrency=threads,
        queues=[worker_affinity.own_queue(), *(lane.value for lane in queue.Lane)],
        quiet=True,
        without_mingle=True,
        without_gossip=True,
        without_heartbeat=True,
    )
    celery_worker.start()
    # Celery logs an error that it cannot recover from, and then returns as if it were asked to.
    if not stopping.is_set() and celery_worker.exitcode != 0:
        raise StackError("The worker has stopped after an error. Its log has the cause.")


def renewer_settings() -> lease_renewer.Settings:
    """Return what the process that renews this worker's leases needs to know."""
    parameters = connection.get_connection_params()
    return lease_renewer.Settings(
        # The others are Django's own adapters.
        database={name: v for name, v in parameters.items() if isinstance(v, str | int)},
        worker=heartbeats.process_name(),
        worker_pid=os.getpid(),
        lease_seconds=settings.AGENTOPS_LEASE_SECONDS,
        heartbeat_seconds=heartbeats.ALIVE_FOR.total_seconds(),
    )
