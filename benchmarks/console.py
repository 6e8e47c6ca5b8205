"""Every page beside 100,000 tasks, and how soon a change shows: python -m benchmarks.console

The pages are timed without teams. The tasks are then shared out among four teams, and the pages are
timed again for a member of one team and for an overseer.
"""

import json
import tempfile
import time
from statistics import median, quantiles

import psycopg

from benchmarks.stack import copy
from benchmarks.trail import signed_in
from tests.e2e.conftest import ended, live_page, visit
from tests.get_browser import launched
from tests.installation import Installation

TASKS, PENDING, DECIDED = 100_000, 5_000, 20_000
REQUESTS_OF_A_PAGE, CHANGES = 40, 30
ROLES = ("admin", "reviewer", "auditor")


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
    teams = {
        f"t{n}": {"groups": f"g{n}", "workflows": [f"flow_{n}", f"flow_{n + 4}"]} for n in range(4)
    }
    site.command("policy", "apply", "-", stdin=json.dumps({"teams": teams, "oversee": "all"}))
    with psycopg.connect(site.home.embedded_database_url(), autocommit=True) as database:
        database.execute(
            "UPDATE tasks_task SET team = 't' || mod(right(workflow, 1)::int, 4) "
            "WHERE workflow LIKE 'flow_%';"
            "UPDATE approvals_approval SET team = tasks_task.team FROM tasks_task "
            "WHERE tasks_task.id = task"
        )
        database.execute("VACUUM FULL tasks_task, approvals_approval")
        database.execute("VACUUM ANALYZE")


def pages(browser, done, request):
    """The milliseconds of each page, as a median and at p95."""
    paths = [
        *("/", "/?range=30d", "/?workflow=flow_1"),
        *("/approvals/", "/approvals/?tab=made", "/approvals/?tab=decided", "/approvals/?q=nobody"),
        *(f"/approvals/{request}/", f"/tasks/{done}/", "/tasks/", "/tasks/new/"),
        *("/tasks/?state=waiting", "/tasks/?workflow=flow_1", "/tasks/?q=nobody"),
        *("/tasks/?outcome=troubled&range=24h", "/tasks/?outcome=rescued"),
        *("/controls/", "/controls/release/", "/controls/policy/", "/controls/alerts/"),
        *("/catalogue/", "/people/", "/audit/"),
    ]
    times = {path: [] for path in paths}
    for _ in range(REQUESTS_OF_A_PAGE + 1):
        for path in paths:
            started = time.perf_counter()
            browser.get(path).raise_for_status()
            times[path].append(time.perf_counter() - started)
    return {path: (median(each[1:]) * 1000, p95(each[1:])) for path, each in times.items()}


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


def main():
    with (
        tempfile.TemporaryDirectory() as directory,
        Installation(directory, AGENTOPS_APPS="tests.e2e.app") as site,
    ):
        agent, staff = site.up().add_user("agent", "agent"), site.add_user("staff", "reviewer")
        done, waiting = (agent.submit("paying", name=name) for name in ("done", "waiting"))
        staff.decide(staff.request_of(done))
        ended(agent, done)
        request = staff.request_of(waiting)["id"]
        fill(site, done, waiting)
        assert site.sql("SELECT count(*) FROM tasks_task") == [(TASKS + 2,)]
        columns = {"No teams": pages(signed_in(site, *ROLES), done, request)}
        liveness(site, agent, staff)
        share_out(site)
        for name, group in (("One team of four", "g1"), ("Overseer", "all")):
            columns[name] = pages(signed_in(site, *ROLES, group=group), done, request)
        print(f"| Median and p95 | {' | '.join(columns)} |")
        for path in columns["No teams"]:
            cells = ("{:.0f}, {:.0f} ms".format(*times[path]) for times in columns.values())
            print(f"| {path} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
