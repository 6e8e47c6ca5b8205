"""An installation with the demo's payments desk and its policy, but without its busy morning."""

import sqlite3
from contextlib import closing, contextmanager
from uuid import uuid4

from tests.installation import PROJECT
from tests.waiting import until

APPS = {"AGENTOPS_APPS": "agentops.demo.desk,agentops.demo.troubles,tests.e2e.app"}


class Payments:
    def __init__(self, site):
        self.site, self.operator = site, site.staff
        site.command("policy", "apply", str(PROJECT / "agentops/demo/policy.yaml"))
        site.sql("UPDATE accounts_user SET groups = '{operations}' RETURNING id")
        self.finance = site.add_user("fiona", "reviewer", group="finance")
        self.more_finance = site.add_user("farid", "reviewer", group="finance")
        self.treasury = site.add_user("tess", "reviewer", group="treasury")

    def submit(self, amount="900.00", to=None, **options):
        """Returns the task's id and its payee, which no other test has."""
        to = to or f"payee-{uuid4().hex[:10]}"
        input = {"to": to, "amount": {"amount": amount, "currency": "USD"}}
        return self.site.agent.post("/tasks", workflow="send_payment", input=input, **options)[
            "id"
        ], to

    def request(self, amount="900.00", to=None, **options):
        task, _ = self.submit(amount, to, **options)
        return self.operator.request_of(task)

    def reread(self, request):
        return self.operator.get(f"/approvals/{request['id']}")

    def finish(self, request):
        until(lambda: self.operator.get(f"/tasks/{request['task']}", wait=1)["finished_at"])

    def until_waiting(self, task, waiting_for):
        until(lambda: self.operator.get(f"/tasks/{task}")["waiting_for"] == waiting_for)

    def paid_to(self, payee):
        """The main bank's own record: the cents of each payment, and whether it was recalled."""
        path = self.site.home.path / "demo-bank.sqlite3"
        with closing(sqlite3.connect(path)) as ledger:
            query = "SELECT cents, is_recalled FROM transfers WHERE payee = ?"
            return ledger.execute(query, [payee]).fetchall()

    def make(self, service, trouble):
        (self.site.home.path / f"demo-trouble-{service}").write_text(trouble)

    def wire(self):
        """An approved payment that an open breaker has turned into a wire. Returns its request."""
        self.operator.post("/breakers/tool/transfer/trip", reason="duplicates at the bank")
        payment = self.request("50.00")
        self.finance.decide(payment)
        return self.operator.request_of(payment["task"])

    def unknown_outcome(self):
        """A wire whose answer was lost. Returns the request that asks whether it happened."""
        self.make("reserve-bank", "lossy")
        wire = self.wire()
        self.finance.decide(wire)
        request = self.operator.request_of(wire["task"])
        self.make("reserve-bank", "none")
        self.operator.post("/breakers/tool/transfer/reset", reason="it is back")
        return request

    def failed_recall(self):
        """The demo's bank refuses this payee's first recall. Returns the request about that."""
        input = {"first": "INV-2014", "second": "INV-1005"}
        task = self.site.agent.submit("pay_all_or_none", **input)
        self.finance.decide(self.operator.request_of(task))
        return self.operator.request_of(task)

    def clear(self):
        """End every task, so that no test meets another's requests."""
        if self.operator.get("/kill-switch")["halted"]:
            self.operator.post("/kill-switch/release", reason="the test is over")
        self.operator.post("/breakers/tool/transfer/reset", reason="the test is over")
        for task in self.open_tasks():
            self.operator.http.post(f"/tasks/{task}/cancel", json={"rollback": False})

        def is_clear():
            for request in self.operator.every("/approvals", status="pending"):
                if request["kind"] == "outcome":
                    self.operator.decide(request, "happened", result="by the test")
            return not self.open_tasks()

        until(is_clear)

    def open_tasks(self):
        return [
            id for (id,) in self.site.sql("SELECT id FROM tasks_task WHERE finished_at IS NULL")
        ]


@contextmanager
def page_without_script_errors(user, browser):
    page, faults = user.sign_in(browser), []
    page.on("pageerror", faults.append)
    yield page
    assert faults == []


def end_session(site, page):
    """End it on the server, before the page's own refresh can notice."""
    page.route(
        "**/*",
        lambda route: route.abort() if "hx-request" in route.request.headers else route.continue_(),
    )
    (session,) = [each for each in page.context.cookies() if each["name"] == "agentops_session"]
    site.sql("DELETE FROM django_session WHERE session_key = %s RETURNING 1", session["value"])


def sign_in_again(page, user):
    page.get_by_label("Name").fill(user.name)
    page.get_by_label("Password").fill(user.password)
    page.get_by_role("button", name="Sign in").click()
