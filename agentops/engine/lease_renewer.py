"""Renews a worker's leases, from a small process beside it.

A thread of the worker could not do this. While one tool holds the interpreter's lock (the GIL),
no other thread runs, and all of the worker's healthy tasks would be taken over.

1. The worker starts this file as a program, and writes to its standard input: its settings, each
   lease that it takes or lets go, and once a second that its interpreter runs.
2. The program renews those leases, but not while the worker is frozen by a signal or is hung.
3. It ends when the worker does.

This file imports nothing of AgentOps, so the process starts quickly and stays small.
"""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from typing import Any
from uuid import UUID

import psutil
import psycopg

# Three renewals in a row may be missed before a healthy worker loses a task.
RENEWALS_PER_LEASE = 4
RETRY_SECONDS = 0.5
SIGN_OF_LIFE_SECONDS = 1
# After this long without a sign of life, a worker counts as hung unless a tool still has time.
MAX_BUSY_SECONDS = 300

# One locked row must not starve the rest, and admitting an attempt renews it if need be.
RENEW = """
    UPDATE tasks_task SET lease_expires_at = agentops_now() + make_interval(secs => %s)
    WHERE id IN (
        SELECT id FROM tasks_task
        JOIN unnest(%s::uuid[], %s::bigint[]) AS held (id, fence) USING (id, fence)
        WHERE lease_expires_at IS NOT NULL FOR NO KEY UPDATE OF tasks_task SKIP LOCKED
    )
"""
EXTEND_HEARTBEAT = """
    UPDATE tasks_heartbeat SET expires_at = agentops_now() + make_interval(secs => %s)
    WHERE name = %s
"""
TOOL_WITH_TIME_LEFT = """
    SELECT FROM tasks_attempt
    WHERE outcome = 'running' AND worker = %s AND deadline > agentops_now()
"""


@dataclass(frozen=True)
class Settings:
    # The keyword arguments of psycopg.connect.
    database: dict[str, Any]
    worker: str
    worker_pid: int
    lease_seconds: float
    heartbeat_seconds: float


class HeldLeases:
    """The worker's side: it knows which leases the worker holds, and tells the renewer."""

    def __init__(self) -> None:
        self.leases: set[tuple[str, int]] = set()
        self._renewer: subprocess.Popen[bytes] | None = None
        self._lock = threading.Lock()

    @contextmanager
    def keeping(self, task_id: UUID, fence: int) -> Iterator[None]:
        """The lease is renewed until the block ends."""
        lease = (str(task_id), fence)
        with self._lock:
            self.leases.add(lease)
            self._send("take", lease)
        try:
            yield
        finally:
            with self._lock:
                self.leases.discard(lease)
                self._send("drop", lease)

    def keep_renewer_running(self, settings: Settings) -> None:
        """Give a sign of life, and start the renewer if it is not running."""
        with self._lock:
            if self._renewer is None or self._renewer.poll() is not None:
                # -P keeps the modules beside this file from hiding the standard library's.
                argv = [sys.executable, "-P", __file__]
                self._renewer = subprocess.Popen(argv, stdin=subprocess.PIPE, bufsize=0)
                # Not on its command line, where any user could read the database's password.
                self._send("settings", asdict(settings))
                for lease in self.leases:
                    self._send("take", lease)
            self._send("alive", None)

    def _send(self, word: str, value: object) -> None:
        if self._renewer and self._renewer.stdin:
            with suppress(BrokenPipeError):  # Its successor is told everything.
                self._renewer.stdin.write(json.dumps([word, value]).encode() + b"\n")


class Renewer:
    """The side that runs in the small process."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.leases: set[tuple[str, int]] = set()
        self.heard_at = time.monotonic()

    def listen(self, lines: Iterable[str]) -> None:
        for line in lines:
            word, lease = json.loads(line)
            self.heard_at = time.monotonic()
            if word == "take":
                self.leases.add(tuple(lease))
            elif word == "drop":
                self.leases.discard(tuple(lease))

    def renew(self, database: psycopg.Connection[Any]) -> None:
        """Renew every lease, unless the worker is frozen or hung."""
        settings, silence = self.settings, time.monotonic() - self.heard_at
        status = psutil.Process(settings.worker_pid).status()
        if status in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP):
            return
        if silence > MAX_BUSY_SECONDS:
            running = database.execute(TOOL_WITH_TIME_LEFT, [settings.worker])
            if not running.rowcount:
                return
        if leases := self.leases.copy():
            ids, fences = map(list, zip(*leases, strict=True))
            database.execute(RENEW, [settings.lease_seconds, ids, fences])
        if silence > 2 * SIGN_OF_LIFE_SECONDS:
            # The worker is too busy to say itself that it is alive.
            database.execute(EXTEND_HEARTBEAT, [settings.heartbeat_seconds, settings.worker])


def main() -> None:
    # A stop may be sent to the whole process group, and a worker that drains needs its leases.
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, signal.SIG_IGN)
    settings = Settings(**json.loads(sys.stdin.readline())[1])
    renewer = Renewer(settings)
    listener = threading.Thread(target=renewer.listen, args=[sys.stdin], daemon=True)
    listener.start()

    pause = min(settings.lease_seconds, settings.heartbeat_seconds) / RENEWALS_PER_LEASE

    def worker_lives() -> bool:
        # A process that a tool has forked may keep the pipe open after the worker's death.
        return listener.is_alive() and os.getppid() == settings.worker_pid

    has_reported = False
    while worker_lives():
        try:
            with psycopg.connect(**settings.database, autocommit=True) as database:
                while worker_lives():
                    renewer.renew(database)
                    listener.join(pause)
                    has_reported = False
        except (psycopg.OperationalError, psutil.NoSuchProcess) as error:
            if renewer.leases and not has_reported:
                cause = " ".join(str(error).split())
                print(f"Leases cannot be renewed for now: {cause}", file=sys.stderr, flush=True)
                has_reported = True
            listener.join(RETRY_SECONDS)
    # The listener may be inside a read, which an ordinary exit would wait for.
    os._exit(0)


if __name__ == "__main__":
    main()
