"""What the tests of outside agents share."""

import subprocess
import sys
from contextlib import contextmanager

from tests.test_docs import blocks
from tests.waiting import until


def staffed(site, policy):
    site.command("policy", "apply", "-", stdin=policy)
    site.agent = site.add_user("agent", "agent")
    site.staff = site.add_user("staff", "reviewer", "operator")
    return site


@contextmanager
def snippet(site, page, number, *arguments, changes=("", ""), **variables):
    """A program of the docs, in a process of its own."""
    source = blocks(page, "python")[number].replace(*changes)
    env = site.env | {"AGENTOPS_URL": site.url, "AGENTOPS_TOKEN": site.agent.token, "no_proxy": "*"}
    options = {"env": env | variables, "cwd": "/", "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", source, *arguments], **options) as process:
        try:
            yield process
        finally:
            process.kill()


def printed(process):
    output, _ = process.communicate(timeout=90)
    assert process.returncode == 0, output
    return output


def next_request(site):
    (request,) = until(lambda: site.staff.every("/approvals", status="pending"))
    return request


@contextmanager
def halted(site):
    site.staff.post("/kill-switch/trip", reason="drill")
    try:
        yield lambda: until(lambda: _held(site))
    finally:
        site.staff.post("/kill-switch/release", reason="over")


def _held(site):
    waiting = site.staff.every("/tasks", state="waiting")
    return [task for task in waiting if task["waiting_for"] == "kill_switch"]
