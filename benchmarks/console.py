"""Every page beside 100,000 tasks, and how soon a change shows.

    python -m benchmarks.console [CHECKOUT]

One installation has no teams. In another the tasks are shared out among four, and a member of one
and an overseer read it. CHECKOUT is another version with its .venv, to compare with.
"""

import json
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack, contextmanager
from itertools import product
from statistics import median, quantiles

import psycopg

from benchmarks.stack import copy
from benchmarks.trail import signed_in
from tests.e2e.conftest import ended, live_page, visit
from tests.get_browser import launched
from tests.installation import AGENTOPS, PROJECT, Installation

TASKS, PENDING, DECIDED = 100_000, 5_000, 20_000
REQUESTS_OF_A_PAGE, CHANGES = 20, 30
ROLES = ("admin", "reviewer", "auditor")
TEAMS = {
    f"t{n}": {"groups": f"g{n}", "workflows": [f"flow_{n}", f"flow_{n + 4}"]} for n in range(4)
}


def fill(site, done, waiting):
    """All of the tasks fall within the overview's default range, which is its hardest case."""
    with psycopg.connect(site.home.embedded_database_url(), autocommit=True) as database:
        for task, count, asked in ((done, TASKS - PENDING, DECIDED), (waiting, PENDING, PENDING)):
            id, ago = f"md5('{task}' || n)::uuid", f"now() - n * interval '23 hours' / {count}"
            series = f"generate_series(1, {count}) n"
            ends = {
                "finished_at": ago,
                "traits": "CASE WHEN mod(n, 20) = 0 THEN '{retried}' ELSE traits END",
            }
            own = {"id": id, "created_at": ago, "workflow": "'flow_' || mod(n, 8)"}
            copy(
                database,
                "tasks_task",
                f"id = '{task}'",
                series,
                **own,
                **ends if task == done else {},
            )
            copy(database, "tasks_step", f"task_id = '{task}'", series, task_id=id)
            own = {"id": "gen_random_uuid()", "task": id, "created_at": ago}
            own |= {"closed_at": f"{ago} + interval '1 min'"} if task == done else {}
            copy(
                database,
                "approvals_approval",
                f"task = '{task}'",
                f"generate_series(1, {asked}) n",
                **own,
            )
        steps = "(SELECT id AS n FROM tasks_step WHERE status = 'succeeded' OFFSET 1) steps"
        copy(database, "tasks_attempt", "true", steps, step_id="n")
        database.execute("VACUUM ANALYZE")


def p95(times):
    return quantiles(times, n=20)[-1] * 1000


def share_out(site):
    with psycopg.connect(site.home.embedded_database_url(), autocommit=True) as database:
        database.execute(
            "UPDATE tasks_task SET team = 't' || mod(right(workflow, 1)::int, 4) "
            "WHERE workflow LIKE 'flow_%';"
            "UPDATE approvals_approval SET team = tasks_task.team FROM tasks_task "
            "WHERE tasks_task.id = task;"
            "UPDATE tasks_attempt SET team = 't' || mod(id, 4)"
        )
        # Otherwise the old version of each row would stay in the way.
        database.execute("VACUUM FULL tasks_task, tasks_attempt, approvals_approval")
        database.execute("VACUUM ANALYZE")


def paths(done, request):
    return [
        *("/", "/?range=30d", "/?workflow=flow_1"),
        *("/approvals/", "/approvals/?tab=made", "/approvals/?tab=decided", "/approvals/?q=nobody"),
        *(f"/approvals/{request}/", f"/tasks/{done}/", "/tasks/", "/tasks/new/"),
        *("/tasks/?state=waiting", "/tasks/?workflow=flow_1", "/tasks/?q=nobody"),
        *("/tasks/?outcome=troubled&range=24h", "/tasks/?outcome=rescued"),
        *("/controls/", "/controls/release/", "/controls/policy/", "/controls/alerts/"),
        *("/catalogue/", "/people/", "/audit/"),
    ]


def print_page_times(readers):
    """`readers` has a browser and its paths for each column. They take turns, page by page."""
    times = defaultdict(list)
    for _, number in product(range(REQUESTS_OF_A_PAGE + 1), range(len(paths("", "")))):
        for name, (browser, addresses) in readers.items():
            started = time.perf_counter()
            browser.get(addresses[number]).raise_for_status()
            times[name, number].append(time.perf_counter() - started)
    print(f"| Median and p95 | {' | '.join(readers)} |")
    for number, path in enumerate(paths("ID", "ID")):
        warm = [times[name, number][1:] for name in readers]
        cells = (f"{median(each) * 1000:.0f}, {p95(each):.0f} ms" for each in warm)
        print(f"| {path} | {' | '.join(cells)} |", flush=True)


def liveness(site, agent, staff):
    with launched() as browser:
        page, times = live_page(staff, browser), []
        visit(page, "/tasks/")
        for _ in range(CHANGES):
            started = time.perf_counter()
            task = agent.submit("storing", name="live")
            page.wait_for_function("(id) => document.body.textContent.includes(id)", arg=task[:8])
            times.append(time.perf_counter() - started)
    print(f"A new task shows: {p95(times):.0f} ms at p95, {max(times) * 1000:.0f} ms at most")


@contextmanager
def filled(checkout=PROJECT, policy=None):
    """An installation with its tasks. It has an `agent`, a `staff` user and the `paths` to time."""
    with (
        tempfile.TemporaryDirectory() as directory,
        Installation(directory, cwd=checkout, AGENTOPS_APPS="tests.e2e.app") as site,
    ):
        site.program = AGENTOPS if checkout == PROJECT else f"{checkout}/.venv/bin/agentops"
        agent, staff = site.up().add_user("agent", "agent"), site.add_user("staff", "reviewer")
        if policy:
            site.command("policy", "apply", "-", stdin=json.dumps(policy))
        done, waiting = (agent.submit("paying", name=name) for name in ("done", "waiting"))
        staff.decide(staff.request_of(done))
        ended(agent, done)
        site.agent, site.staff = agent, staff
        site.paths = paths(done, staff.request_of(waiting)["id"])
        fill(site, done, waiting)
        assert site.sql("SELECT count(*) FROM tasks_task") == [(TASKS + 2,)]
        yield site


def main(checkout=None):
    with ExitStack() as stack:
        sites = {"The other version": stack.enter_context(filled(checkout))} if checkout else {}
        sites["No teams"] = plain = stack.enter_context(filled())
        readers = {name: (signed_in(site, *ROLES), site.paths) for name, site in sites.items()}
        share_out(shared := stack.enter_context(filled(policy={"teams": TEAMS, "oversee": "all"})))
        for name, group in (("One team of four", "g1"), ("Overseer", "all")):
            readers[name] = signed_in(shared, *ROLES, group=group), shared.paths
        print_page_times(readers)
        liveness(plain, plain.agent, plain.staff)


if __name__ == "__main__":
    main(*sys.argv[1:])
