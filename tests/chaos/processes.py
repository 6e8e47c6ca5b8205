"""The processes that run beside `agentops up`: the bank, a second worker and the host."""

import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager

from agentops.stack.supervisor import SUPERVISE_POLL_SECONDS, Restarter, SupervisedProcess
from tests.installation import PROJECT
from tests.ports import free_port

# The worker that reaches PostgreSQL through the proxy.
REMOTE_WORKER = "worker-2"


@contextmanager
def bank(ledger, seed):
    """Yields its address."""
    ledger.touch()
    ledger.with_name("late").touch()
    port = free_port()
    argv = [sys.executable, "-m", "tests.chaos.bank", str(port), str(ledger), str(seed)]
    with subprocess.Popen(argv, cwd=PROJECT) as process:
        try:
            yield f"http://127.0.0.1:{port}/"
        finally:
            process.kill()


def remote_worker(site, proxy):
    url = site.home.embedded_database_url().replace(f":{proxy.server_port}/", f":{proxy.port}/")
    ready = ready_file(site, REMOTE_WORKER)
    argv = [site.program, "worker", f"--ready-file={ready}"]
    prepare = {"prepare": lambda: ready.unlink(missing_ok=True)}
    return _supervised(site, REMOTE_WORKER, argv, {"DATABASE_URL": url}, **prepare)


def host(site):
    token = site.add_user("shop", "agent").token
    variables = {"AGENTOPS_URL": site.url, "AGENTOPS_TOKEN": token, "no_proxy": "*"}
    return _supervised(site, "host", [sys.executable, "-m", "tests.chaos.host"], variables)


def ready_file(site, worker):
    return site.home.folder("run") / f"{worker}.ready"


@contextmanager
def _supervised(site, name, argv, variables, **more):
    """Run the process during the block, and start it again whenever it dies, as `up` would."""
    options = {"cwd": PROJECT, "env": site.env | variables | {"CHAOS_CALLER": name}}
    process = SupervisedProcess(site.home, name, argv, options, stop_signal=signal.SIGKILL, **more)
    restarter, is_over = Restarter(process, time.monotonic()), threading.Event()

    def supervise():
        while not is_over.wait(SUPERVISE_POLL_SECONDS):
            restarter.check(time.monotonic())

    with process:
        (supervisor := threading.Thread(target=supervise)).start()
        try:
            yield
        finally:
            is_over.set()
            supervisor.join()
