import logging
from argparse import ArgumentParser
from typing import Any

from django.core.management import BaseCommand, CommandError
from django.db import connections
from django.utils.module_loading import autodiscover_modules

from agentops_gate.django import gate, host
from agentops_gate.errors import GateError


class Command(BaseCommand):
    help = "Run this project's hosted tools for AgentOps, until SIGTERM or Ctrl-C."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--threads", type=int, default=8, help="calls at once (default: 8)")

    def handle(self, *, threads: int, **_: Any) -> None:
        autodiscover_modules("agentops_tools")
        if not host.functions:
            raise CommandError("No installed app has a module agentops_tools with a @host.tool.")
        logger = logging.getLogger("agentops_gate")
        if not logger.hasHandlers():
            logger.addHandler(logging.StreamHandler())
            logger.setLevel(logging.INFO)
        # This thread only waits from now on.
        connections.close_all()
        try:
            host.transport = gate.transport
            host.serve(threads)
        except (GateError, ValueError) as error:
            raise CommandError(error) from None
