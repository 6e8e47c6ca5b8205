"""Every page beside 10,000 and 100,000 tasks, and how soon a change shows.

    python -m benchmarks.console [CHECKOUT]

Two installations have no teams. In a third the tasks are shared out among four, and a member of one
and an overseer read it. CHECKOUT is another version with its .venv, to compare with. It prints a
table of every address, and then the shorter one for docs/reference/benchmarks.md.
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
from tests.waiting import until

SMALL, LARGE = 10_000, 100_000
REQUESTS_OF_A_PAGE, CHANGES = 20, 30
ROLES = ("admin", "reviewer", "auditor")
TEAMS = {
    f"t{n}": {"groups": f"g{n}", "workflows": [f"flow_{n}", f"flow_{n + 4}"]} for n in range(4)
}
# The addresses behind each row of the short table. Each installation fills in its own ids.
PAGES = {
    "The overview, for three ranges and for one workflow": [
        *("/", "/?range=1h", "/?range=30d", "/?workflow=flow_1"),
    ],
    "The inbox, with its tabs and a search": [
        *("/approvals/", "/approvals/?tab=made", "/approvals/?tab=decided", "/approvals/?q=nobody"),
    ],
    "The task list, with and without filters": [
        *("/tasks/", "/tasks/?state=waiting", "/tasks/?workflow=flow_1"),
        *("/tasks/?outcome=troubled&range=24h", "/tasks/?outcome=rescued"),
    ],
    "A search of the tasks that finds none, or a few": ["/tasks/?q=nobody", "/tasks/?q=INV-4713"],
    "Every other page": [
        *("/approvals/{request}/", "/tasks/{task}/", "/tasks/new/"),
        *("/controls/", "/controls/release/", "/controls/policy/", "/controls/alerts/"),
        *("/catalogue/", "/people/", "/audit/"),
    ],
}
ADDRESSES = [address for addresses in PAGES.values() for address in addresses]


def fill(site, size, done, waiting, has_teams):
    """All of the tasks fall within the overview's default range, which is its hardest case."""
    pending, decided = size // 20, size // 5
    team = {"team": "'t' || mod(n, 4)"} if has_teams else {}
    with psycopg.connect(site.home.embedded_database_url(), autocommit=True) as database:
        for task, count, asked in ((done, size - pending, decided), (waiting, pending, pending)):
            id, ago = f"md5('{task}' || n)::uuid", f"now() - n * interval '23 hours' / {count}"
            series = f"generate_series(1, {count}) n"
            own = {"id": id, "created_at": ago, "workflow": "'flow_' || mod(n, 8)", **team}
            own["title"] = "'Pay invoice INV-' || n || ' from a supplier'"
            if task == done:
                own["finished_at"] = ago
                own["traits"] = "CASE WHEN mod(n, 21) = 0 THEN '{retried}' ELSE traits END"
            copy(database, "tasks_task", f"id = '{task}'", series, **own)
            copy(database, "tasks_step", f"task_id = '{task}'", series, task_id=id)
            own = {"id": "gen_random_uuid()", "task": id, "created_at": ago, **team}
            own |= {"closed_at": f"{ago} + interval '1 min'"} if task == done else {}
            requests = f"generate_series(1, {asked}) n"
            copy(database, "approvals_approval", f"task = '{task}'", requests, **own)
        steps = "(SELECT id AS n FROM tasks_step WHERE status = 'succeeded' OFFSET 1) steps"
        copy(database, "tasks_attempt", "true", steps, step_id="n", **team)


def settle(site):
    """Let the clock catch up with a day's tasks that came at once. An older version need not."""
    with psycopg.connect(site.home.embedded_database_url(), autocommit=True) as database:
        if site.cwd == PROJECT:
            until(lambda: not site.sql("SELECT 1 FROM health_tasktotalchange LIMIT 1"), 300)
        database.execute("VACUUM ANALYZE")


def p95(times):
    return quantiles(times, n=20)[-1] * 1000


def time_pages(readers):
    """`readers` has a browser and its site for each column. They take turns, page by page."""
    times = defaultdict(list)
    for turn, address in product(range(REQUESTS_OF_A_PAGE + 1), ADDRESSES):
        for name, (browser, site) in readers.items():
            started = time.perf_counter()
            browser.get(address.format(**site.ids)).raise_for_status()
            # The first turn warms up.
            if turn:
                times[name, address].append(time.perf_counter() - started)
    return times


def print_table(heading, rows, readers, times):
    """A row that has several addresses gives the highest median and the highest p95 among them."""
    print(f"| {heading} | {' | '.join(readers)} |\n|{' --- |' * (len(readers) + 1)}")
    for label, addresses in rows.items():
        columns = ([times[name, address] for address in addresses] for name in readers)
        cells = (
            f"{max(map(median, each)) * 1000:.0f}, {max(map(p95, each)):.0f} ms" for each in columns
        )
        print(f"| {label} | {' | '.join(cells)} |")
    print(flush=True)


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
def filled(size, checkout=PROJECT, policy=None):
    """An installation with its tasks. It has an `agent`, a `staff` user and `ids` for addresses."""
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
        site.ids = {"task": done, "request": staff.request_of(waiting)["id"]}
        fill(site, size, done, waiting, has_teams=bool(policy))
        assert site.sql("SELECT count(*) FROM tasks_task") == [(size + 2,)]
        yield site


def main(checkout=None):
    with ExitStack() as stack:
        large = stack.enter_context(filled(LARGE))
        shared = stack.enter_context(filled(LARGE, policy={"teams": TEAMS, "oversee": "all"}))
        sites = {f"{SMALL:,} tasks": stack.enter_context(filled(SMALL)), f"{LARGE:,} tasks": large}
        if checkout:
            sites[f"{LARGE:,}, the other version"] = stack.enter_context(filled(LARGE, checkout))
        for site in (*sites.values(), shared):
            settle(site)
        readers = {name: (signed_in(site, *ROLES), site) for name, site in sites.items()}
        for name, group in (("in one team of four", "g1"), ("overseeing the four", "all")):
            readers[f"{LARGE:,}, {name}"] = signed_in(shared, *ROLES, group=group), shared
        times = time_pages(readers)
        print_table("Median and p95", {each: [each] for each in ADDRESSES}, readers, times)
        print_table("The slowest median and p95", PAGES, readers, times)
        liveness(large, large.agent, large.staff)


if __name__ == "__main__":
    main(*sys.argv[1:])
