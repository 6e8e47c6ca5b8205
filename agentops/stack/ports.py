"""Finds and checks TCP ports to listen on."""

import random
import socket
from collections.abc import Container

from agentops.stack.errors import StackError

LOOPBACK = "127.0.0.1"
# Below the ports that the system hands to outgoing connections, which come and go.
CANDIDATES = range(20_000, 32_000)
MAX_TRIES = 200


def why_unusable(port: int, host: str = LOOPBACK) -> str | None:
    """Return why nothing can listen on the port, or None if it is free."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        with socket.socket(family) as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.bind((host, port))
    except OSError as error:
        return error.strerror or str(error)
    return None


def require_free(host: str, port: int) -> None:
    """Raise StackError if nothing can listen on the port."""
    if cause := why_unusable(port, host):
        raise StackError(
            f"Cannot listen on port {port} of {host}: {cause}. Choose another with --port."
        )


def free_port(taken: Container[int]) -> int:
    """Return a random port that is free, and is not one of those `taken`."""
    for port in random.SystemRandom().sample(CANDIDATES, MAX_TRIES):
        if port not in taken and why_unusable(port) is None:
            return port
    raise StackError(f"No free port found from {CANDIDATES.start} to {CANDIDATES.stop}.")
