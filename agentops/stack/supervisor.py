"""Restarts children that die."""

import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import NoReturn

from agentops.stack.child import Child

POLL_SECONDS = 0.1
FIRST_PAUSE_SECONDS = 0.25
MAX_PAUSE_SECONDS = 10
# A child that lived this long was healthy, so its next restart is quick again.
HEALTHY_SECONDS = 10


@dataclass
class Watch:
    child: Child
    started_at: float
    pause: float = 0
    restart_at: float | None = None

    def check(self, now: float) -> None:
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


def supervise(children: list[Child], between: Callable[[], None]) -> NoReturn:
    watches = [Watch(child, time.monotonic()) for child in children]
    while True:
        for watch in watches:
            watch.check(time.monotonic())
        between()
        time.sleep(POLL_SECONDS)
