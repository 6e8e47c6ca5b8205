"""Whether a line costs more in a large batch: python -m benchmarks.batches"""

import sys
import threading
import time
from contextlib import contextmanager

import psutil

from benchmarks.console import p95
from benchmarks.stack import machine, running
from tests.get_browser import launched

SMALL, LARGE = 1000, 10_000
PAGE_LOADS = 20
POLICY = """
always_review_over: 10000 GBP
rules:
  - {name: payments, match: {tool: transfer}, then: review, stages: [{group: finance}]}
  - {name: new payee, match: {tool: transfer, first_seen: to}, then: review}
  - name: large payments
    match: {amount_over: 10000 GBP}
    then: review
    stages: [{group: treasury}]
limits:
  - {name: per payee, tool: transfer, amount: 1000000 GBP, per: 30d, by: args.to}
"""
PAGES = {
    "The page": "",
    "A search": "?find=supplier-7",
    "Sorted, last page": "?sort=-amount&page=999",
}


def wait_until(condition):
    """More slowly than the tests do, since asking costs the installation time."""
    while not (value := condition()):
        time.sleep(0.25)
    return value


def milliseconds(request):
    started = time.perf_counter()
    response = request()
    assert response.ok, response.status
    return 1000 * (time.perf_counter() - started)


@contextmanager
def peak_growth(process, figures):
    """Note how far the process grows beyond its present size, in bytes."""
    before, peak, is_over = process.memory_info().rss, [0], threading.Event()

    def watch():
        while not is_over.wait(0.05):
            peak[0] = max(peak[0], process.memory_info().rss)

    threading.Thread(target=watch, daemon=True).start()
    yield
    is_over.set()
    figures["growth"] = peak[0] - before


def post(page, path, **fields):
    token = next(c["value"] for c in page.context.cookies() if c["name"] == "agentops_csrf")
    form = fields | {"csrfmiddlewaretoken": token}
    return milliseconds(lambda: page.request.post(path, form=form, max_redirects=1))


def approve(page, path):
    """The time of the form's answer, with the page that follows it."""
    page.goto(path)
    names = ("digest", "version", "shown")
    fields = {name: page.locator(f"[name={name}]").input_value() for name in names}
    page.goto("about:blank")
    return post(page, path, decision="approve", **fields)


def page_time(page, path):
    return p95([milliseconds(lambda: page.request.get(path)) / 1000 for _ in range(PAGE_LOADS)])


def measure(browser, count):
    figures, memory = {}, {}
    with running() as site:
        (policy := site.home.path / "policy.yaml").write_text(POLICY)
        site.command("policy", "apply", str(policy))
        agent = site.add_user("agent", "agent")
        first, second = (
            site.add_user(group, "reviewer", group=group).sign_in(browser)
            for group in ("finance", "treasury")
        )
        for page in (first, second):
            page.goto("about:blank")
        with peak_growth(psutil.Process(site.process("worker-1").pid), memory):
            started = time.perf_counter()
            task = agent.submit("month_end", count=count)
            (request,) = wait_until(lambda: agent.every("/approvals", task=task))
            figures["Until the review, ms a line"] = 1000 * (time.perf_counter() - started) / count
            path = f"/approvals/{request['id']}/"

            post(first, f"{path}marks/?flag=credit_note", mark="drop all")
            for name, query in PAGES.items():
                figures[f"{name}, ms at p95"] = page_time(first, path + query)
            figures["Marking every line, ms"] = post(first, f"{path}marks/", mark="drop all")
            post(first, f"{path}marks/", mark="keep all")
            post(first, f"{path}marks/?flag=credit_note", mark="drop all")
            figures["The first decision, with its drop, ms"] = approve(first, path)
            figures["The second decision, ms"] = approve(second, path)

            started = time.perf_counter()
            figures["The page while lines run, ms at p95"] = page_time(first, path)
            ended = "SELECT result FROM tasks_task WHERE id = %s AND finished_at IS NOT NULL"
            ((result,),) = wait_until(lambda: site.sql(ended, task))
            figures["Running, ms a line"] = 1000 * (time.perf_counter() - started) / count
        assert int(result) == count - count // 50
        figures["The page afterwards, ms at p95"] = page_time(first, path)
        figures["Its task's page, ms at p95"] = page_time(first, f"/tasks/{task}/")
        figures["The worker's growth, KB a line"] = memory["growth"] / 1000 / count
    return figures


def main(small=SMALL, large=LARGE):
    with launched() as browser:
        few, many = (measure(browser, int(count)) for count in (small, large))
    print(machine())
    print(f"| | {int(small):,} lines | {int(large):,} lines | Ratio |")
    for name in few:
        print(f"| {name} | {few[name]:,.1f} | {many[name]:,.1f} | {many[name] / few[name]:.2f} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
