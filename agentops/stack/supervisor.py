"""Starts, watches, restarts and stops processes.

Each process has a pid file in the home, so that a later start can find what this one left behind.
A process that dies is started again, after a pause that doubles while it keeps dying.
"""

import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NoReturn

import psutil

from agentops.stack.errors import StackError
from agentops.stack.home import Home

WAIT_POLL_SECONDS = 0.05
# Long enough for PostgreSQL to replay its log after a crash.
READY_SECONDS = 300
LOG_LINES_SHOWN = 5

SUPERVISE_POLL_SECONDS = 0.1
FIRST_PAUSE_SECONDS = 0.25
MAX_PAUSE_SECONDS = 10
# A process that lived this long was healthy, so its next restart is quick again.
HEALTHY_SECONDS = 10


@dataclass
class SupervisedProcess:
    """A program that can be restarted. As a context manager, it runs during the block."""

    home: Home
    name: str
    argv: list[str]
    # More arguments for Popen.
    options: dict[str, Any] = field(default_factory=dict)
    # Called before each start.
    prepare: Callable[[], None] = lambda: None
    is_ready: Callable[[], bool] = lambda: True
    stop_signal: int = signal.SIGTERM
    log: Path | None = None
    process: psutil.Popen | None = None

    def start(self) -> None:
        self.prepare()
        with ExitStack() as files:
            output = files.enter_context(self.log.open("ab")) if self.log else None
            # In its own session it misses Ctrl-C, so the supervisor can stop things in order.
            self.process = psutil.Popen(
                self.argv,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
                **self.options,
            )
        write_pid_file(self.home, self.name, self.process)

    def wait_until_ready(self) -> None:
        """Wait for `is_ready`. Raises StackError, with the end of the log, if that never comes."""
        deadline = time.monotonic() + READY_SECONDS
        while not self.is_ready():
            if self.exit_code() is not None or time.monotonic() > deadline:
                tail = self.log.read_text(errors="replace").splitlines() if self.log else []
                raise StackError(
                    "\n".join([f"{self.name} did not start.", *tail[-LOG_LINES_SHOWN:]])
                )
            time.sleep(WAIT_POLL_SECONDS)

    def exit_code(self) -> int | None:
        """Return the exit code, or None if the process is running or was never started."""
        return self.process.poll() if self.process else None

    def __enter__(self) -> "SupervisedProcess":
        try:
            self.start()
            self.wait_until_ready()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        if self.process:
            with killed_on_interrupt([self.process]):
                stop_processes([self.process], self.stop_signal)


def write_pid_file(home: Home, name: str, process: psutil.Process) -> None:
    """Record the process under this name, for `find_running`."""
    home.write(f"{name}.pid", json.dumps({"pid": process.pid, "born": _start_time(process)}))


def find_running(home: Home, pattern: str) -> list[psutil.Process]:
    """Return the living processes whose pid files match the glob pattern."""
    found = []
    for file in sorted(home.folder("run").glob(f"{pattern}.pid")):
        recorded = json.loads(file.read_text())
        with suppress(psutil.Error):
            process = psutil.Process(recorded["pid"])
            # A process id is used again; with its start time it names one process.
            if _start_time(process) == recorded["born"] and is_alive(process):
                found.append(process)
    return found


def stop_processes(
    processes: list[psutil.Process], how: int = signal.SIGTERM, grace: float = 60
) -> None:
    """Ask the processes to end, and kill those that have not after `grace` seconds."""
    for sent in (how, signal.SIGKILL):
        deadline = time.monotonic() + grace
        for process in processes:
            with suppress(psutil.NoSuchProcess, ProcessLookupError):
                if sent == signal.SIGKILL and _leads_a_group(process):
                    # Or a program that a tool has started could still make its effect.
                    os.killpg(process.pid, sent)
                else:
                    process.send_signal(sent)
        while any(map(is_alive, processes)) and time.monotonic() < deadline:
            time.sleep(WAIT_POLL_SECONDS)


@contextmanager
def killed_on_interrupt(processes: list[psutil.Process]) -> Iterator[None]:
    """Kill the processes if Ctrl-C comes during the block, which is waiting for them to end."""
    try:
        yield
    except KeyboardInterrupt:
        stop_processes(processes, signal.SIGKILL)


def is_alive(process: psutil.Process) -> bool:
    """Whether the process is running. A zombie is not."""
    if isinstance(process, psutil.Popen):
        return process.poll() is None
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def _leads_a_group(process: psutil.Process) -> bool:
    return is_alive(process) and os.getpgid(process.pid) == process.pid


def _start_time(process: psutil.Process) -> float:
    # Counted from boot, because setting the system's clock moves both times alike.
    return round(process.create_time() - psutil.boot_time(), 2)


@dataclass
class Restarter:
    """Restarts one process whenever it has died."""

    child: SupervisedProcess
    started_at: float
    pause: float = 0
    restart_at: float | None = None

    def check(self, now: float) -> None:
        """Plan a restart if the process has died, and make it once its pause is over."""
        if (code := self.child.exit_code()) is None:
            self.restart_at = None  # A reload may have started it during the pause.
        elif self.restart_at is None:
            self._plan_restart(now, f"exit code {code}")
        elif now >= self.restart_at:
            self.started_at, self.restart_at = now, None
            try:
                self.child.start()
            except OSError as error:
                self._plan_restart(now, str(error))

    def _plan_restart(self, now: float, cause: str) -> None:
        longer = min(self.pause * 2, MAX_PAUSE_SECONDS)
        was_healthy = now - self.started_at >= HEALTHY_SECONDS
        self.pause = FIRST_PAUSE_SECONDS if was_healthy else max(longer, FIRST_PAUSE_SECONDS)
        self.restart_at = now + self.pause
        print(f"{self.child.name} ended ({cause}); restarting in {self.pause:g} s", file=sys.stderr)


def supervise(children: list[SupervisedProcess], after_each_round: Callable[[], None]) -> NoReturn:
    """Keep the processes running, until a signal raises KeyboardInterrupt."""
    restarters = [Restarter(child, time.monotonic()) for child in children]
    while True:
        for restarter in restarters:
            restarter.check(time.monotonic())
        after_each_round()
        time.sleep(SUPERVISE_POLL_SECONDS)
