"""Sets up the embedded PostgreSQL, and checks the address of any PostgreSQL."""

import os
import pwd
import secrets
import shutil
import signal
import stat
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil
import psycopg

from agentops.stack import binaries
from agentops.stack.errors import StackError
from agentops.stack.home import SYSTEM_DATA, Home
from agentops.stack.ports import LOOPBACK
from agentops.stack.supervisor import SupervisedProcess, stop_processes

SETTINGS = {
    "listen_addresses": LOOPBACK,
    # A socket's path may not be longer than 107 bytes, and a home's may.
    "unix_socket_directories": "",
    "max_connections": "200",
}
FAST_SHUTDOWN = signal.SIGINT


def server(home: Home) -> SupervisedProcess:
    """Return the server's process, not yet started. Its cluster is made on first use."""
    program = binaries.program("postgres")
    data = _cluster_folder(home) / "data"
    if not data.exists():
        _initialise(home, program, data)
    settings = SETTINGS | {"port": str(home.usable_port("postgres"))}
    return SupervisedProcess(
        home,
        "postgres",
        [str(program), "-D", str(data), *(f"--{name}={value}" for name, value in settings.items())],
        options=_process_options(),
        prepare=lambda: _clean_up_after_crash(data),
        is_ready=lambda: why_unreachable(home.embedded_database_url()) is None,
        stop_signal=FAST_SHUTDOWN,
        log=home.folder("logs") / "postgres.log",
    )


def why_unreachable(url: str) -> str | None:
    """Return why the database cannot be connected to, or None if it can."""
    try:
        psycopg.connect(url, connect_timeout=5).close()
    except psycopg.OperationalError as error:
        return str(error).splitlines()[0]
    except psycopg.ProgrammingError:  # Its message would quote the password.
        return "it is not a URL of the form postgresql://USER:PASSWORD@HOST:PORT/NAME"
    return None


def refuse_transaction_pooling(url: str) -> None:
    """Raise StackError if a pooler at this address passes server sessions between its clients.

    Session settings, prepared statements and the archive's lock all need a session of their own.
    A database that does not answer is not refused, because the caller may want to wait for it.
    """
    try:
        with (
            psycopg.connect(url, connect_timeout=5, autocommit=True) as one,
            psycopg.connect(url, connect_timeout=5, autocommit=True) as other,
        ):
            first, others, again = (
                client.execute("SELECT pg_backend_pid()").fetchone() for client in (one, other, one)
            )
    except psycopg.Error:
        return
    if first == others or first != again:
        raise StackError(
            "DATABASE_URL leads to a pooler that shares sessions between connections. "
            "Set PgBouncer's pool_mode = session, or connect to PostgreSQL directly."
        )


def exists(home: Home) -> bool:
    """Whether the home has an embedded database."""
    return (home.path / "postgres" / "data").exists()


def destroy(home: Home) -> None:
    """Delete a stopped cluster, wherever it is kept."""
    shutil.rmtree((home.path / "postgres").resolve(), ignore_errors=True)


def _cluster_folder(home: Home) -> Path:
    """Return the folder of the cluster, making it if need be.

    Under root, PostgreSQL runs as the user nobody. If that user cannot reach the home, the cluster
    is kept under SYSTEM_DATA, and the home has a link to it.
    """
    link = home.path / "postgres"
    if os.geteuid() != 0:
        return home.folder("postgres")
    _let_others_enter(home.folder("run").parent)
    if not link.is_symlink() and not link.exists():
        if all(parent.stat().st_mode & stat.S_IXOTH for parent in home.path.parents):
            home.folder("postgres")
        else:
            outside = Home(SYSTEM_DATA).folder(f"postgres-{secrets.token_hex(6)}")
            _let_others_enter(SYSTEM_DATA)
            link.symlink_to(outside)
            print(f"PostgreSQL cannot reach {home.path}; its data is in {outside}", file=sys.stderr)
    if not link.exists():
        raise StackError(f"The database is missing: {link} points to {link.readlink()}.")
    owner = _process_options()
    os.chown(link, owner["user"], owner["group"])
    return link.resolve()


def _let_others_enter(folder: Path) -> None:
    folder.chmod(folder.stat().st_mode | stat.S_IXOTH)


def _process_options() -> dict[str, Any]:
    """Return the Popen options for PostgreSQL's programs, which refuse to run as root."""
    options: dict[str, Any] = {"cwd": "/", "env": {"LC_ALL": "C", "PATH": os.defpath}}
    if os.geteuid() == 0:
        nobody = pwd.getpwnam("nobody")
        options |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
    return options


def _initialise(home: Home, program: Path, data: Path) -> None:
    # Built under another name, so that an interrupted first start leaves no half-made cluster.
    draft = data.with_name("draft")
    shutil.rmtree(draft, ignore_errors=True)
    # The superuser gets no password, so nobody can sign in as it.
    access = ["--username=postgres", "--auth=reject"]
    locale = ["--encoding=UTF8", "--locale-provider=builtin", "--builtin-locale=C.UTF-8"]
    _run([program.with_name("initdb"), "-D", draft, *access, *locale])
    _run(
        [program, "--single", "-D", draft, "--exit_on_error=on", "postgres"],
        f"CREATE ROLE agentops LOGIN CREATEDB PASSWORD '{home.secret('postgres')}'\n"
        "CREATE DATABASE agentops OWNER agentops\n",
    )
    (draft / "pg_hba.conf").write_text(f"host all agentops {LOOPBACK}/32 scram-sha-256\n")
    draft.rename(data)


def _run(argv: list[str | Path], script: str = "") -> None:
    done = subprocess.run(argv, input=script, capture_output=True, text=True, **_process_options())
    if done.returncode:
        raise StackError(f"The database could not be made: {done.stderr.strip()}")


def _clean_up_after_crash(data: Path) -> None:
    """Remove the backends and the lock file that a kill -9 leaves, which would block a start."""
    lock_file = data / "postmaster.pid"
    if not lock_file.exists():
        return
    backends = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.name() == "postgres" and Path(process.cwd()) == data:
                backends.append(process)
    stop_processes(backends, signal.SIGQUIT, grace=10)
    lock_file.unlink(missing_ok=True)
