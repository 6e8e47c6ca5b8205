from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from django.conf import settings

from agentops.commands.app_loading import load_apps
from agentops.commands.base import AgentOpsCommand
from agentops.engine import worker
from agentops.stack.options import add_ready_file, add_threads
from agentops.tasks import code_versions, trace_settings


class Command(AgentOpsCommand):
    help = "Run tasks."

    def add_arguments(self, parser: ArgumentParser) -> None:
        add_threads(parser)
        add_ready_file(parser)

    def handle(self, *, threads: int, ready_file: Path | None, **_: Any) -> None:
        load_apps()
        code_versions.load(settings.AGENTOPS_APPS)
        if trace_settings.current().is_on:
            from agentops.tracing import exporters

            exporters.send_spans_of_tools()
        worker.serve(threads, ready_file)
