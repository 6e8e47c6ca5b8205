import logging
from argparse import ArgumentParser
from functools import partial
from pathlib import Path
from typing import Any

from agentops.commands.app_loading import load_apps
from agentops.commands.base import AgentOpsCommand
from agentops.engine import clock
from agentops.engine.clock import Periodic
from agentops.health import alerts, task_totals
from agentops.notify import notices, sending
from agentops.stack.options import add_ready_file
from agentops.tasks import trace_settings

logger = logging.getLogger(__name__)


class Command(AgentOpsCommand):
    help = "Wake the tasks that are due, fire schedules, keep deadlines, verify, alert and notify."

    def add_arguments(self, parser: ArgumentParser) -> None:
        add_ready_file(parser)

    def handle(self, *, ready_file: Path | None, **_: Any) -> None:
        load_apps()
        clock.serve(notices.queue, extra_jobs(), ready_file)


def extra_jobs() -> list[Periodic]:
    """Return the jobs of the packages above the engine, which it cannot import."""
    check_channels = alerts.failing_channels_check(sending.failing_channels)
    watch_alerts = partial(alerts.watch, [check_channels], notices.queue)
    may_alert = alerts.watch_condition(sending.REFUSALS)
    return [
        Periodic("send notices", sending.send_due, 1, sending.HAS_WORK),
        Periodic(
            "write postponed notices",
            notices.queue_postponed,
            notices.RETRY_SECONDS,
            notices.HAS_POSTPONED,
        ),
        Periodic("prune old notices", notices.prune, clock.PRUNE_SECONDS),
        Periodic("open and resolve alerts", watch_alerts, alerts.WATCH_SECONDS, may_alert),
        Periodic(
            "keep the totals of tasks",
            task_totals.add_changes,
            task_totals.ADD_SECONDS,
            task_totals.HAS_WORK,
        ),
        *_tracing_jobs(),
    ]


def _tracing_jobs() -> list[Periodic]:
    if problem := trace_settings.current().problem:
        logger.error("%s", problem)
    if not trace_settings.current().is_on:
        return []
    from agentops.tracing.sending import READER, SEND_SECONDS, SendSpans

    return [Periodic("send traces", SendSpans(), SEND_SECONDS, clock.is_behind(READER))]
