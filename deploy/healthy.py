"""A container's health check: `healthy.py web [PORT]`, `healthy.py worker` or `healthy.py clock`.

It asks about this container alone, where /readyz asks about all, and spares Django's start.
"""

import os
import socket
import sys
from http.client import HTTPConnection

import psycopg

BEATING = """
    SELECT FROM tasks_heartbeat
    WHERE part = %s AND starts_with(name, %s) AND expires_at > agentops_now()
"""
TIMEOUT_SECONDS = 5


def is_healthy(part: str, port: str = "8000") -> bool:
    if part == "web":
        web = HTTPConnection("127.0.0.1", int(port), timeout=TIMEOUT_SECONDS)
        web.request("GET", "/readyz?need=database")
        return web.getresponse().status == 200
    with psycopg.connect(os.environ["DATABASE_URL"], connect_timeout=TIMEOUT_SECONDS) as database:
        return database.execute(BEATING, [part, f"{socket.gethostname()}:"]).rowcount > 0


if __name__ == "__main__":
    try:
        sys.exit(0 if is_healthy(*sys.argv[1:]) else 1)
    except (OSError, psycopg.OperationalError) as error:
        sys.exit(str(error))
