import gc
import signal
import sys
from argparse import ArgumentParser
from typing import Any

import uvicorn
from django.urls import get_resolver

from agentops.commands.base import Base
from agentops.site.apps import load_apps
from agentops.stack.options import add_address
from agentops.stack.ports import require_free

# Long polls and open pages would otherwise hold a stop up; both reconnect.
SHUTDOWN_SECONDS = 3


class Command(Base):
    help = "Serve the console and the API."

    def add_arguments(self, parser: ArgumentParser) -> None:
        add_address(parser)

    def handle(self, *, host: str, port: int, **_: Any) -> None:
        require_free(host, port)
        load_apps()
        get_resolver().reverse_dict  # noqa: B018 - Imports every page before the first request.
        # What is loaded by now stays, so no request has to wait while the collector walks it.
        gc.freeze()
        # Uvicorn sends itself the signal again once it has stopped, which would look like a crash.
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
        uvicorn.run(
            "agentops.site.asgi:application",
            host=host,
            port=port,
            lifespan="off",
            log_config=None,
            server_header=False,
            ws_max_size=1024,
            timeout_graceful_shutdown=SHUTDOWN_SECONDS,
        )
