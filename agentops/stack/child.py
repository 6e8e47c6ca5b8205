"""A supervised process, recorded on disk so that a later start can find it."""

import json
import os
import signal
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import psutil

from agentops.stack.errors import StackError
from agentops.stack.home import Home

POLL_SECONDS = 0.05
# Long enough for PostgreSQL to replay its log after a crash.
READY_SECONDS = 300
LOG_LINES_SHOWN = 5


@dataclass
class Child:
    home: Home
    name: str
    argv: list[str]
    options: dict[str, Any] = field(default_factory=dict)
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
        record(self.home, self.name, self.process)

    def wait_until_ready(self) -> None:
        deadline = time.monotonic() + READY_SECONDS
        while not self.is_ready():
            if self.exit_code() is not None or time.monotonic() > deadline:
                tail = self.log.read_text(errors="replace").splitlines() if self.log else []
                raise StackError(
                    "\n".join([f"{self.name} did not start.", *tail[-LOG_LINES_SHOWN:]])
                )
            time.sleep(POLL_SECONDS)

    def exit_code(self) -> int | None:
        return self.process.poll() if self.process else None

    def __enter__(self) -> "Child":
        self.start()
        try:
            self.wait_until_ready()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        if self.process:
            with killed_on_interrupt([self.process]):
                stop([self.process], self.stop_signal)


def record(home: Home, name: str, process: psutil.Process) -> None:
    home.write(f"{name}.pid", json.dumps({"pid": process.pid, "born": _birth(process)}))


def running(home: Home, pattern: str) -> list[psutil.Process]:
    """The recorded processes whose names match and which are still alive."""
    found = []
    for file in sorted(home.folder("run").glob(f"{pattern}.pid")):
        recorded = json.loads(file.read_text())
        with suppress(psutil.Error):
            process = psutil.Process(recorded["pid"])
            # A process id is used again; with its time of birth it names one process.
            if _birth(process) == recorded["born"] and is_alive(process):
                found.append(process)
    return found


def stop(processes: list[psutil.Process], how: int = signal.SIGTERM, grace: float = 60) -> None:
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
            time.sleep(POLL_SECONDS)


@contextmanager
def killed_on_interrupt(processes: list[psutil.Process]) -> Iterator[None]:
    """While shutting down, a further Ctrl-C means "do not wait"."""
    try:
        yield
    except KeyboardInterrupt:
        stop(processes, signal.SIGKILL)


def is_alive(process: psutil.Process) -> bool:
    if isinstance(process, psutil.Popen):
        return process.poll() is None
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def _leads_a_group(process: psutil.Process) -> bool:
    return is_alive(process) and os.getpgid(process.pid) == process.pid


def _birth(process: psutil.Process) -> float:
    # Counted from boot, because setting the system's clock moves both times alike.
    return round(process.create_time() - psutil.boot_time(), 2)
