from typing import Any

from agentops.commands.base import Base
from agentops.engine import clock
from agentops.health import alerts
from agentops.notify import notices, sending
from agentops.site.apps import load_apps


class Command(Base):
    help = "Wake the tasks that are due, fire schedules, keep deadlines, prune, alert and notify."

    def handle(self, **_: Any) -> None:
        load_apps()
        clock.serve(
            notices.queue,
            {
                sending.send_due: 1,
                notices.prune: clock.PRUNE_SECONDS,
                alerts.watch: alerts.WATCH_SECONDS,
            },
        )
