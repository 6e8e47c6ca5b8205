"""A real PgBouncer in front of the tests' PostgreSQL. It is installed if it is missing."""

import os
import shutil
from contextlib import contextmanager
from urllib.parse import urlsplit

from agentops.stack import postgres
from agentops.stack.supervisor import SupervisedProcess
from tests import debian
from tests.ports import free_port

CONFIG = """
[databases]
* = host={server.hostname} port={server.port}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = scram-sha-256
auth_file = {users}
pool_mode = {mode}
default_pool_size = 100
"""


def on_path():
    return shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")


def executable():
    if not on_path():
        debian.install("pgbouncer")
    if found := on_path():
        return found
    raise RuntimeError("PgBouncer could not be installed. Put `pgbouncer` on PATH and try again.")


@contextmanager
def in_front_of(home, mode):
    """Yield the URL of the home's embedded database through a PgBouncer in this pool mode."""
    server, port = urlsplit(home.embedded_database_url()), free_port()
    url = home.embedded_database_url().replace(f":{server.port}/", f":{port}/")
    users = home.write(f"pgbouncer-{mode}.users", f'"{server.username}" "{server.password}"\n')
    config = home.write(
        f"pgbouncer-{mode}.ini", CONFIG.format(server=server, port=port, users=users, mode=mode)
    )
    # It refuses to run as root. It reads its files before it changes its user.
    as_user = ["--user=nobody"] if os.geteuid() == 0 else []
    with SupervisedProcess(
        home,
        f"pgbouncer-{mode}",
        [executable(), *as_user, str(config)],
        is_ready=lambda: postgres.why_unreachable(url) is None,
        log=home.folder("logs") / f"pgbouncer-{mode}.log",
    ):
        yield url


if __name__ == "__main__":
    print(f"PgBouncer: {executable()}")
