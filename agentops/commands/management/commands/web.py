import gc
import resource
import signal
import sys
from argparse import ArgumentParser
from contextlib import suppress
from socket import socket
from typing import Any

import uvicorn
from django.urls import get_resolver
from django.utils.module_loading import import_string

from agentops.commands.app_loading import load_apps
from agentops.commands.base import AgentOpsCommand
from agentops.site import kill_switch_thread
from agentops.stack.options import add_address
from agentops.stack.ports import require_free

# How long a stop waits for a slow download. It outlasts the MCP gateway's wait for a call.
SHUTDOWN_SECONDS = 5
# How long a busy thread keeps the interpreter from one that wants it. A trip needs it back after
# each of its queries, and Python's own 5 ms would add up to several times the trip's length.
THREAD_SWITCH_SECONDS = 0.0002
# Each open request is an open file, and many systems allow only 1,024 until they are asked.
WANTED_OPEN_FILES = 65_536


class Command(AgentOpsCommand):
    help = "Serve the console and the API."

    def add_arguments(self, parser: ArgumentParser) -> None:
        add_address(parser)

    def handle(self, *, host: str, port: int, **_: Any) -> None:
        require_free(host, port)
        load_apps()
        get_resolver().reverse_dict  # noqa: B018 - Imports every page before the first request.
        _allow_more_open_files()
        sys.setswitchinterval(THREAD_SWITCH_SECONDS)
        kill_switch_thread.connect()
        application = import_string("agentops.site.asgi.application")
        # What is loaded by now stays, so no request has to wait while the collector walks it.
        gc.freeze()
        # Uvicorn sends itself the signal again once it has stopped, which would look like a crash.
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
        config = uvicorn.Config(
            application,
            host=host,
            port=port,
            lifespan="off",
            log_config=None,
            server_header=False,
            ws_max_size=1024,
            timeout_graceful_shutdown=SHUTDOWN_SECONDS,
        )
        with suppress(KeyboardInterrupt):
            Server(config).run()


class Server(uvicorn.Server):
    async def shutdown(self, sockets: list[socket] | None = None) -> None:
        """End the long polls first. Uvicorn would cancel each one, and answer it with a 500."""
        import_string("agentops.site.asgi.get_or_create_dispatcher")().stopping.set()
        await super().shutdown(sockets)


def _allow_more_open_files() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = WANTED_OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, WANTED_OPEN_FILES)
    if soft != resource.RLIM_INFINITY and soft < wanted:
        # macOS has a ceiling of its own, which it does not report here.
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
