"""`agentops up`: runs a whole installation, and keeps it running.

1. Stop whatever an earlier run has left behind, and check that the apps can be loaded.
2. Start the embedded PostgreSQL and Valkey, unless DATABASE_URL and REDIS_URL name others.
3. Migrate the database.
4. Start the parts, which are the web process, the clock and the workers. Wait until they are ready.
5. With --demo, play the demo's morning in the background.
6. Restart whatever dies. With --reload, also restart the parts when a Python file changes.
7. On a signal, let the workers finish their attempts, and stop the other parts and the servers.
"""

import argparse
import os
import signal
import subprocess
import sys
from contextlib import ExitStack, closing, suppress
from http.client import HTTPConnection, HTTPException
from pathlib import Path

import psutil

from agentops.stack import postgres, temporary_database, valkey
from agentops.stack.errors import StackError
from agentops.stack.file_watcher import FileWatcher
from agentops.stack.home import Home, Launch
from agentops.stack.options import HASH_SEED, add_address, add_threads, integer_between, listed_apps
from agentops.stack.ports import LOOPBACK, require_free
from agentops.stack.supervisor import (
    SupervisedProcess,
    find_running,
    killed_on_interrupt,
    stop_processes,
    supervise,
    write_pid_file,
)

DEMO_APPS = [f"agentops.demo.{name}" for name in ("desk", "support", "brief", "assistant")]
# -P keeps the working directory from the front of the import path.
AGENTOPS = [sys.executable, "-P", "-m", "agentops"]
# A model's answer may take 120 s, and then has to be recorded.
DEFAULT_DRAIN_SECONDS = 150


def main(argv: list[str]) -> None:
    """Run the command, until a signal stops it."""
    options = _parse_options(argv)
    _treat_stop_signals_as_ctrl_c()
    # A shell can hand over children of its own, such as the `tee` of `> >(tee log)`.
    inherited = _children()
    with suppress(KeyboardInterrupt), ExitStack() as started:
        # A signal can come just after a process has started, before anything has recorded it.
        started.callback(lambda: stop_processes(list(_children() - inherited)))
        # It watches from before the start, so that no change during the start is missed.
        watcher = FileWatcher(Path.cwd()) if options.reload else None
        home = Home.current()
        servers, parts = _start(home, options, started)
        # It ends by itself, so it is not supervised. The next start plays whatever is left of it.
        morning = SupervisedProcess(home, "morning", [*AGENTOPS, "morning"])
        if options.demo and not options.no_morning:
            started.enter_context(morning)

        def after_each_round() -> None:
            morning.exit_code()  # This reaps it, or it would stay a zombie.
            _reload_if_changed(home, parts, watcher, options.drain)

        supervise(servers + parts, after_each_round)
    print("Stopped.")


def _children() -> set[psutil.Process]:
    return set(psutil.Process().children())


def _parse_options(argv: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser("agentops up", description="Run everything, supervised.")
    parser.add_argument("--demo", action="store_true", help="add the payments desk and its users")
    parser.add_argument(
        "--no-morning", action="store_true", help="with --demo, start only its first six tasks"
    )
    parser.add_argument("--reload", action="store_true", help="restart when Python files change")
    parser.add_argument(
        "--workers", type=integer_between(1, 64), default=1, help="worker processes (1)"
    )
    add_address(parser)
    add_threads(parser)
    parser.add_argument(
        "--drain",
        type=integer_between(1, 86_400),
        default=DEFAULT_DRAIN_SECONDS,
        metavar="SECONDS",
        help="how long a stop waits for the attempts in flight (%(default)s)",
    )
    return parser.parse_args(argv)


def _treat_stop_signals_as_ctrl_c() -> None:
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # A hang-up stays ignored under nohup.
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        signal.signal(signal.SIGHUP, signal.default_int_handler)


def _start(
    home: Home, options: argparse.Namespace, started: ExitStack
) -> tuple[list[SupervisedProcess], list[SupervisedProcess]]:
    """Start everything, and return the servers and the parts. Closing `started` stops them."""
    host = LOOPBACK if options.host in ("0.0.0.0", "::") else options.host
    address = f"[{host}]:{options.port}" if ":" in host else f"{host}:{options.port}"
    launch = Launch(
        apps=listed_apps() + (DEMO_APPS if options.demo else []),
        directory=str(Path.cwd()),
        url=os.environ.get("AGENTOPS_URL") or f"http://{address}",
        own_database=bool(os.environ.get("DATABASE_URL")),
    )
    os.environ.update(
        AGENTOPS_HOME=str(home.path), AGENTOPS_APPS=",".join(launch.apps), AGENTOPS_URL=launch.url
    )
    with temporary_database.start_lock(home):
        _stop_leftovers(home, options.drain)
        require_free(options.host, options.port)
        home.assign_port("web", options.port)
        _run_command("workflows", "--check")
        servers = [started.enter_context(server) for server in _embedded_servers(home)]
        home.remember(launch)
        write_pid_file(home, "up", psutil.Process())
    _run_command("migrate", "--no-input", "--skip-checks", "--verbosity=0")

    parts = _parts(home, options, address)
    started.callback(_shut_down, home, parts, options.drain)
    for part in parts:
        part.start()
    _run_command("welcome", *(["--demo"] if options.demo else []))
    for part in parts:
        part.wait_until_ready()
    print(f"Processes: {_process_ids(parts)}")
    print(f"Ready: {launch.url}", flush=True)
    return servers, parts


def _reload_if_changed(
    home: Home, parts: list[SupervisedProcess], watcher: FileWatcher | None, drain: int
) -> None:
    changed = watcher.changed_file() if watcher else None
    if not changed:
        return
    if subprocess.call([*AGENTOPS, "workflows", "--check"]):
        print(f"{changed} changed, but the code before it goes on running.", file=sys.stderr)
        return
    _drain(home, drain)
    for part in parts:
        part.exit_code()  # This reaps the old process, which would otherwise stay a zombie.
        part.start()
    for part in parts:
        with suppress(StackError):  # The supervisor starts it again.
            part.wait_until_ready()
    print(f"Reloaded, because {changed} changed. Processes: {_process_ids(parts)}", flush=True)


def _process_ids(parts: list[SupervisedProcess]) -> str:
    return ", ".join(f"{part.name} {part.process.pid}" for part in parts if part.process)


def _stop_leftovers(home: Home, drain: int) -> None:
    if others := find_running(home, "up"):
        raise StackError(f"AgentOps already runs from {home.path}, as process {others[0].pid}.")
    if find_running(home, "*"):
        print("Stopping what the last run left behind", file=sys.stderr)
        _drain(home, drain)
        stop_processes(find_running(home, "*"), postgres.FAST_SHUTDOWN)


def _embedded_servers(home: Home) -> list[SupervisedProcess]:
    """Return the servers that have to be started, and check those that the user has named."""
    embedded = []
    for variable, kind, url in (
        ("DATABASE_URL", postgres, home.database_url),
        ("REDIS_URL", valkey, home.redis_url),
    ):
        if not os.environ.get(variable):
            embedded.append(kind.server(home))
        elif cause := kind.why_unreachable(url()):
            raise StackError(f"{variable} cannot be used: {cause}")
    if own_database := os.environ.get("DATABASE_URL"):
        postgres.refuse_transaction_pooling(own_database)
    return embedded


def _parts(home: Home, options: argparse.Namespace, address: str) -> list[SupervisedProcess]:
    web = [*AGENTOPS, "web", f"--host={options.host}", f"--port={options.port}"]
    worker = [*AGENTOPS, "worker", f"--threads={options.threads}"]
    workers = [_with_ready_file(home, f"worker-{n + 1}", worker) for n in range(options.workers)]
    for each in workers:
        # Without the seed, a worker would start a second time to set it.
        each.options["env"] = os.environ | {"PYTHONHASHSEED": HASH_SEED}
    return [
        SupervisedProcess(home, "web", web, is_ready=lambda: _web_answers(address)),
        _with_ready_file(home, "clock", [*AGENTOPS, "clock"]),
        *workers,
    ]


def _with_ready_file(home: Home, name: str, argv: list[str]) -> SupervisedProcess:
    # Its heartbeat would not do: while this waits, nothing restarts a database that has died.
    file = home.folder("run") / f"{name}.ready"
    return SupervisedProcess(
        home,
        name,
        [*argv, f"--ready-file={file}"],
        prepare=lambda: file.unlink(missing_ok=True),
        is_ready=file.exists,
    )


def _shut_down(home: Home, parts: list[SupervisedProcess], drain: int) -> None:
    with suppress(OSError):  # After a hang-up there is no terminal to write to.
        print("Stopping once the attempts in flight end. Ctrl-C stops at once.", file=sys.stderr)
    with killed_on_interrupt([part.process for part in parts if part.process]):
        _drain(home, drain)


def _drain(home: Home, seconds: int) -> None:
    """Stop the parts, giving the workers this long to finish their attempts.

    The workers go first. Meanwhile the web process takes outside agents' reports, and the clock
    seals events.
    """
    stop_processes(find_running(home, "worker-*"), grace=seconds)
    stop_processes(find_running(home, "web") + find_running(home, "clock"))


def _web_answers(address: str) -> bool:
    with suppress(OSError, HTTPException), closing(HTTPConnection(address, timeout=5)) as web:
        web.request("GET", "/healthz")
        return web.getresponse().status == 200
    return False


def _run_command(*command: str) -> None:
    # The command has already said what is wrong.
    if code := subprocess.call([*AGENTOPS, *command]):
        raise SystemExit(code)
