import re
import sqlite3
from collections import Counter
from contextlib import closing
from functools import cache

from django.contrib.auth.hashers import PBKDF2PasswordHasher
from playwright.sync_api import expect

from agentops.demo.suppliers import MONTH_END
from agentops.stack.supervisor import find_running
from tests.e2e import auditing
from tests.e2e.accessibility import findings
from tests.installation import Installation, User
from tests.waiting import until

LEFT_WAITING = {"call": 4, "batch": 1, "question": 1, "outcome": 1, "escalation": 1, "change": 1}
# Each payment of the morning: its payee, its cents, and whether it was recalled.
MAIN_LEDGER = [
    ("alder-office", 4800, False),
    ("alder-office", 6240, False),
    ("alder-office", 18450, False),
    ("alder-office", 21500, False),
    ("beacon-power", 24765, False),
    ("birch-stationery", 14620, False),
    ("clover-water", 5830, False),
    ("granite-security", 39000, False),
    ("heron-telecom", 12900, False),
    ("juniper-labs", 40500, False),
    ("maple-furniture", 34000, True),
    ("northgate-steel", 238000, False),
    ("pine-hosting", 22800, False),
    ("tidewater-fuel", 9180, False),
    ("tidewater-fuel", 43310, False),
    ("willow-florists", 15000, False),
]
RESERVE_LEDGER = [("kestrel-marine", 72000, False), ("osprey-imports", 86500, False)]
# Lines 26 and 27 are repeats, and the policy denies the two after them.
MONTH_END_LEDGER = [
    (account, int(total.replace(".", "")), False)
    for _, account, total in [*MONTH_END[:25], MONTH_END[29]]
]


def ledger(site, bank="bank"):
    with closing(sqlite3.connect(site.home.path / f"demo-{bank}.sqlite3")) as database:
        return sorted(database.execute("SELECT payee, cents, is_recalled FROM transfers"))


def until_the_morning_is_over(site):
    until(lambda: "morning is over" in site.output() or "Traceback" in site.output(), 120)
    # Neither from the morning itself, nor from the troubles that it stages.
    assert "Traceback" not in site.output()


def states(site):
    """The state of each task that the demo has started, by its key."""
    rows = site.sql("SELECT idempotency_key, state FROM tasks_task WHERE idempotency_key <> ''")
    return {key.removeprefix("demo-"): state for key, state in rows}


def waiting_kinds(site):
    rows = site.sql("SELECT kind FROM approvals_approval WHERE status = 'pending'")
    return Counter(kind for (kind,) in rows)


def test_a_morning_that_is_interrupted_is_finished_and_never_repeated(tmp_path):
    def counts():
        tables = ("tasks_task", "tasks_attempt", "approvals_approval", "approvals_decision")
        return [site.sql(f"SELECT count(*) FROM {table}") for table in tables]

    with Installation(tmp_path) as site:
        site.up("--demo")
        until(lambda: site.sql("SELECT count(*) FROM approvals_decision")[0][0] >= 8)
        assert site.interrupt() == 0
        assert "morning is over" not in site.output()
        assert find_running(site.home, "*") == []

        until_the_morning_is_over(site.up("--demo"))
        assert ledger(site) == MAIN_LEDGER
        assert ledger(site, "reserve-bank") == RESERVE_LEDGER
        assert waiting_kinds(site) == LEFT_WAITING

        before = counts()
        site.interrupt()
        until_the_morning_is_over(site.up("--demo"))
        assert counts() == before
        assert ledger(site) == MAIN_LEDGER


def check_what_an_auditor_finds(site, browser):
    """Each payment of the bank's own ledger, searched for as a statement would show it."""
    page = site.add_user("auditor", "auditor", group="internal-audit").sign_in(browser)
    answers = {}
    for payee, cents, is_recalled in ledger(site):
        answer = answers[payee] = auditing.ask(page, f"{payee} ${cents / 100:,.2f}", "USD")
        assert answer.what == f"Pay {cents / 100:,.2f} USD to {payee}"
        assert (answer.outcome == "undone") == is_recalled
        assert answer.evidence == "complete"
    assert answers["maple-furniture"].review == "Approved by demo-reviewer-1."
    assert "First payment to maple-furniture" in answers["maple-furniture"].seen
    assert "daily total" in answers["maple-furniture"].seen
    assert answers["granite-security"].outcome == "undo_failed"


def test_one_visitor_finishes_every_request_that_the_morning_leaves(tmp_path, browser):
    @cache
    def person(name):
        return User(site.url, name, "", site.command("token", "create", f"demo-{name}"))

    def request(key):
        [(task,)] = site.sql("SELECT id FROM tasks_task WHERE idempotency_key = %s", f"demo-{key}")
        return person("reviewer-1").request_of(str(task))

    def decide(name, key, decision="approve", **more):
        person(name).decide(request(key), decision, **more)

    with Installation(tmp_path) as site:
        until_the_morning_is_over(site.up("--demo"))
        assert ledger(site) == MAIN_LEDGER
        assert ledger(site, "reserve-bank") == RESERVE_LEDGER
        assert waiting_kinds(site) == LEFT_WAITING
        assert site.sql("SELECT name FROM guards_breaker WHERE opened_at IS NOT NULL") == []
        not_completed = {key: state for key, state in states(site).items() if state != "completed"}
        assert not_completed == {
            **dict.fromkeys(
                ["1", "2", "3", "ticket", "month-end", "INV-2005", "INV-2012", "INV-2014"],
                "waiting",
            ),
            **dict.fromkeys(["INV-2006", "INV-2007", "closed"], "failed"),
            "INV-2013": "rolled_back",
        }

        check_what_an_auditor_finds(site, browser)

        # The large payments come first, because they then wait out a minute's undo window.
        decide("reviewer-1", 2, "edit", args={"amount": {"amount": "18000", "currency": "USD"}})
        decide("reviewer-3", 2)
        decide("reviewer-2", 2)
        decide("reviewer-1", "month-end", drop=[26, 27])
        decide("reviewer-2", "month-end")

        decide("reviewer-1", 1)
        decide("reviewer-1", 3, "answer", result={"amount": "690.00", "currency": "USD"})
        decide("reviewer-1", 3)
        decide("reviewer-1", "INV-2005", "reject", comment="That is not their account.")
        decide("operator", "INV-2012", "happened", result="RS-00002")
        decide("operator", "INV-2014", "retry")
        for key in (1, 3, "INV-2012"):
            decide("reviewer-1", key)  # The email.

        (reply,) = person("support").every("/approvals")
        person("support").decide(reply)

        (change,) = person("operator").every("/approvals", kind="change", status="pending")
        person("operator").decide(change)
        person("operator").post("/kill-switch/trip", reason="A drill")
        release = person("operator").post("/kill-switch/release", reason="It is over")
        person("operator-2").decide(release["approval"])

        until(lambda: ("ridge-freight", 1800000, False) in ledger(site), 120)
        decide("reviewer-2", 2)
        until(lambda: not site.sql("SELECT id FROM tasks_task WHERE finished_at IS NULL"))
        assert waiting_kinds(site) == {}
        assert Counter(ledger(site)) - Counter(MAIN_LEDGER) == Counter(
            [
                ("granite-security", 39000, True),
                ("harbour-paper", 125000, False),
                ("lantern-print", 69000, False),
                ("ridge-freight", 1800000, False),
                *MONTH_END_LEDGER,
            ]
        )
        assert ledger(site, "reserve-bank") == RESERVE_LEDGER


def test_the_demo_from_first_page_to_ledger_and_then_a_real_start(tmp_path, browser):
    with Installation(tmp_path) as site:
        site.up("--demo", "--no-morning")
        passwords = dict(re.findall(r"^  (demo-\S+) +(\S+)", site.output(), re.M))
        assert len(set(passwords.values())) == 9
        until(lambda: waiting_kinds(site) == {"call": 3, "question": 1})

        def signed_in(name):
            return User(site.url, name, passwords[name]).sign_in(browser)

        maker = signed_in("demo-maker")
        [(hashed,)] = site.sql("SELECT password FROM accounts_user WHERE username = 'demo-maker'")
        assert not PBKDF2PasswordHasher().must_update(hashed)
        maker.get_by_role("link", name="Start a task").click()
        maker.get_by_role("link", name="Send payment").click()
        maker.get_by_label("Payee").fill("corner-shop")
        maker.get_by_label("Amount").fill("25.10")
        maker.get_by_role("button", name="Start the task").click()
        maker.get_by_role("link", name="Open the request").click()
        expect(maker.get_by_text("You are a maker")).to_be_visible()

        reviewer = signed_in("demo-reviewer-1")
        reviewer.locator("#routine").get_by_role(
            "link", name="Pay 25.10 USD to corner-shop"
        ).click()
        reviewer.get_by_role("button", name="Approve").click()
        maker.get_by_role("link", name="Pay 25.10 USD to corner-shop").click()
        expect(maker.locator("#task")).to_contain_text("TR-00001")
        assert ledger(site) == [("corner-shop", 2510, False)]

        operator = site.add_user("olive", "operator", group="finance")
        task = operator.submit("payments_desk", prompt="What is the balance?")
        page = operator.sign_in(browser)
        page.goto(f"/tasks/{task}/")
        page.get_by_role("link", name="What it was sent").nth(1).click()
        expect(page.locator("#messages")).to_contain_text("249974.90")
        assert findings(page) == []
        page.goto(f"/tasks/{task}/")
        assert findings(page) == []
        page.get_by_role("link", name="Run again from here").first.click()
        page.get_by_label("Instructions").fill("Be brief.")
        assert findings(page) == []
        page.get_by_role("button", name="Start a dry run").click()
        expect(page.locator("#endings")).to_contain_text("It would give")
        assert findings(page) == []

        followed = site.command("submit", "check_balance", "--wait")
        assert "1. Read the balance: succeeded" in followed
        assert '"249974.90"' in followed

        # A new tab, because the old one would go to the sign-in page by itself at any moment.
        reviewer = reviewer.context.new_page()
        site.interrupt()
        site.up()
        reviewer.goto("/")
        expect(reviewer.get_by_role("button", name="Sign in")).to_be_visible()
        reviewer.goto(re.search(r"http\S+/setup/\S+", site.output())[0])
        reviewer.get_by_label("Name").fill("owner")
        for label in ("Password", "Again"):
            reviewer.get_by_label(label).fill(passwords["demo-auditor"])
        reviewer.get_by_role("button", name="Make the admin").click()
        expect(
            reviewer.get_by_role("link", name="Pay 1,250.00 USD to harbour-paper")
        ).to_be_visible()
