from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from agentops.commands.base import Base
from agentops.engine import clock
from agentops.health import alerts
from agentops.notify import notices, sending
from agentops.site.apps import load_apps
from agentops.stack.options import add_ready_file


class Command(Base):
    help = "Wake the tasks that are due, fire schedules, keep deadlines, prune, alert and notify."

    def add_arguments(self, parser: ArgumentParser) -> None:
        add_ready_file(parser)

    def handle(self, *, ready_file: Path | None, **_: Any) -> None:
        load_apps()
        clock.serve(
            notices.queue,
            {
                sending.send_due: 1,
                notices.prune: clock.PRUNE_SECONDS,
                alerts.watch: alerts.WATCH_SECONDS,
            },
            ready_file,
        )
