"""A workflow pays ten times too much, and its fix is deployed while 50 requests wait."""

from playwright.sync_api import expect

from tests.e2e.accessibility import findings
from tests.e2e.conftest import follow
from tests.installation import Installation
from tests.waiting import until

COUNT = 50
APP = """
from agentops import Money, Run, tool, workflow

def note(line):
    with open("ledger.txt", "a") as ledger:
        ledger.write(line + "\\n")

@tool(category="internal", summary="Reserve order {{order}}")
def reserve(order: int) -> None:
    note(f"reserved {{order}}")

@tool(amount="amount", summary="Pay {{amount}} for order {{order}}")
def transfer(order: int, amount: Money) -> None:
    note(f"paid {{order}} {{amount.amount}}")

@workflow(summary="Settle order {{order}}")
def settle(run: Run, order: int) -> None:
    reserve(order)
    transfer(order, Money(str(order * {factor}), "USD"))
"""


def test_the_runbook_and_the_console_end_it_with_the_right_payments(tmp_path, browser):
    app, orders = tmp_path / "orders.py", range(1, COUNT + 1)
    app.write_text(APP.format(factor=10))
    with Installation(tmp_path, cwd=tmp_path, AGENTOPS_APPS="orders") as site:
        agent = site.up().add_user("agent", "agent")
        operator, reviewer = site.add_user("olive", "operator"), site.add_user("rita", "reviewer")

        def requests(status):
            found = reviewer.every("/approvals", status=status)
            return len(found) == COUNT and found

        for order in orders:
            agent.submit("settle", order=order)
        wrong = until(lambda: requests("pending"))

        app.write_text(APP.format(factor=1))
        preview = site.attempt("replay")
        assert preview.returncode == 1
        assert preview.stdout.startswith("settle: 50 tasks (")
        assert "50 could be run again on this code." in preview.stdout
        assert requests("pending")

        # The supervisor starts a new worker, which loads the fix.
        site.process("worker-1").terminate()
        until(lambda: requests("withdrawn"))
        page = reviewer.sign_in(browser)
        page.goto(wrong[0]["url"])
        expect(page.locator("#panel")).to_contain_text("The workflow's code has changed")

        page = operator.sign_in(browser)
        follow(page.get_by_role("link", name="Needs a developer"))
        follow(page.get_by_role("link", name="Run all again…"))
        assert findings(page) == []
        follow(page.get_by_role("button", name="Run 50 tasks again"))
        expect(page.get_by_text("Run again: 50 of 50.")).to_be_visible()

        for request in until(lambda: requests("pending")):
            reviewer.decide(request)
        until(lambda: not site.sql("SELECT id FROM tasks_task WHERE finished_at IS NULL"))
        expected = [line for n in orders for line in (f"reserved {n}", f"paid {n} {n}")]
        assert sorted((tmp_path / "ledger.txt").read_text().splitlines()) == sorted(expected)
        assert "are as they were" in site.command("audit", "verify")
