import csv
import io
import sys
import tempfile
import time
from collections import Counter
from decimal import Decimal
from pathlib import Path

import psutil
from playwright.sync_api import expect

from tests.e2e import accessibility
from tests.e2e.conftest import ended, follow
from tests.get_browser import launched
from tests.installation import Installation
from tests.payment_run.app import read_ledger
from tests.waiting import until

LARGE = 10_000
POLICY = f"""
always_review_over: {LARGE} GBP
rules:
  - {{name: payments, match: {{tool: transfer}}, then: review, stages: [{{group: finance}}]}}
  - name: large payments
    match: {{tool: transfer, amount_over: {LARGE} GBP}}
    then: review
    stages: [{{group: treasury}}]
    batch_total: false
limits:
  - {{name: monthly total, tool: transfer, amount: 30000000 GBP, per: 30d}}
"""


def in_words(payments):
    return f"{len(payments):,} lines, {sum(amount for *_, amount in payments):,} GBP"


class PaymentRun:
    def __init__(self, site, path):
        self.site, self.path, self.figures = site, Path(path), {}
        self.agent = site.add_user("agent", "agent")
        self.finance = site.add_user("fay", "reviewer", group="finance")
        self.treasury = site.add_user("tom", "reviewer", group="treasury")
        self.operator = site.add_user("operator", "operator")
        # Worked out from the file alone.
        rows = csv.DictReader(io.StringIO(self.path.read_text("utf-8-sig")))
        self.payments = [(r["supplier"], r["document"], Decimal(r["amount_gbp"])) for r in rows]
        self.kept = [each for each in dict.fromkeys(self.payments) if each[2] >= 0]
        self.large = [each for each in self.kept if each[2] > LARGE]

    def ledger(self):
        return read_ledger(self.site.home.path / "ledger.jsonl")

    def submit(self):
        policy = self.site.home.path / "policy.yaml"
        policy.write_text(POLICY)
        self.site.command("policy", "apply", str(policy))
        started = time.monotonic()
        upload = self.agent.http.post(
            f"/files?name={self.path.name}", content=self.path.read_bytes()
        )
        self.task = self.agent.submit("payment_run", payments=upload.raise_for_status().json())
        self.request = self.finance.request_of(self.task)
        self.figures["until its review"] = f"{time.monotonic() - started:.0f} s"

    def open_from_inbox(self, page):
        page.goto("/approvals/")
        expect(page.locator("tbody tr")).to_have_count(1)
        follow(page.locator("tbody a"))

    def first_review(self, page):
        self.open_from_inbox(page)
        expect(page.locator("#approve")).to_have_text(f"Approve {in_words(self.payments)}")
        assert accessibility.findings(page) == []
        follow(page.locator("#exceptions").get_by_text("Repeats another line"))
        page.get_by_role("button", name="Drop this line").click()
        expect(page.locator("#also-drops")).to_contain_text("1 line")
        follow(page.locator("#exceptions").get_by_text("Credit note"))
        page.get_by_role("button", name="Drop these").click()
        expect(page.locator("#approve")).to_have_text(f"Approve {in_words(self.kept)}")
        page.reload()
        expect(page.locator("#approve")).to_have_text(f"Approve {in_words(self.kept)}")
        page.get_by_label("Comment").fill("Without the repeat and the credit notes.")
        assert not self.ledger()
        follow(page.locator("#approve"))

    def kill_a_worker_that_is_paying(self):
        until(lambda: len(self.ledger()) >= 100)
        hold = self.site.home.path / "hold"
        hold.touch()
        paid = len(self.ledger())
        until(lambda: len(self.ledger()) > paid)
        psutil.Process(self.ledger()[paid]["worker"]).kill()
        hold.unlink()

    def halt_and_release(self, page):
        until(lambda: len(self.ledger()) >= 300)
        in_flight = self.operator.post("/kill-switch/trip", reason="drill")["in_flight"]
        paid = len(self.ledger())
        assert not {Decimal(each["amount"]) for each in self.ledger()} & {a for *_, a in self.large}
        # The second review comes during the halt, and sends nothing either.
        self.open_from_inbox(page)
        expect(page.locator("#approve")).to_have_text(f"Approve {in_words(self.large)}")
        follow(page.locator("#approve"))
        until(lambda: self.agent.get("/tasks/" + self.task)["waiting_for"] == "children")
        assert len(self.ledger()) <= paid + len(in_flight)
        self.figures["paid before the halt"] = len(self.ledger())
        self.site.command("release", "--reason", "drill over")

    def check(self, page):
        until(lambda: len(self.ledger()) >= len(self.kept), 300)
        dropped = len(self.payments) - len(self.kept)
        result = ended(self.agent, self.task)["result"]
        assert result == {"succeeded": len(self.kept), "dropped": dropped}
        paid = [(each["to"], each["reference"], Decimal(each["amount"])) for each in self.ledger()]
        assert Counter(paid) == Counter(self.kept)
        # The page has been open since the second review.
        done = page.locator("[data-tally=succeeded]")
        expect(done).to_have_text(f"Done {in_words(paid)}".replace("lines,", "lines"))
        expect(page.locator("#totals .large")).to_have_text(in_words(paid).partition(", ")[2])
        assert len(self.finance.every("/approvals")) == 1

        export = self.operator.http.get("/audit/export", params={"format": "effects"})
        effects = list(csv.DictReader(io.StringIO(export.content.decode("utf-8-sig"))))
        assert {row["idempotency_key"] for row in effects} == {e["key"] for e in self.ledger()}
        for row in effects:
            assert row["checkers"] == ("fay, tom" if Decimal(row["amount"]) > LARGE else "fay")
        settled = sum(row["settled_by"] == "verify" for row in effects)
        assert settled, "no payment was in flight in the worker that was killed"
        self.site.command("audit", "verify")
        self.figures |= {"dropped": dropped, "paid, once each": in_words(paid)}
        self.figures |= {"with a second stage": in_words(self.large), "found by verify": settled}


def main(path):
    settings = {"AGENTOPS_APPS": "tests.payment_run.app"}
    with (
        tempfile.TemporaryDirectory() as directory,
        Installation(directory, **settings) as site,
        launched() as browser,
    ):
        run = PaymentRun(site.up("--workers", "2"), path)
        first, second = run.finance.sign_in(browser), run.treasury.sign_in(browser)
        run.submit()
        run.first_review(first)
        started = time.monotonic()
        first.close()
        run.kill_a_worker_that_is_paying()
        run.halt_and_release(second)
        run.check(second)
        run.figures["from the first approval"] = f"{time.monotonic() - started:.0f} s"
    for name, figure in run.figures.items():
        print(f"{name}: {figure}")


if __name__ == "__main__":
    main(*sys.argv[1:])
