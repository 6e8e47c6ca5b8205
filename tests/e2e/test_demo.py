import re
import sqlite3
from contextlib import closing

from playwright.sync_api import expect

from tests.installation import Installation, User


def test_the_demo_from_first_page_to_ledger_and_then_a_real_start(tmp_path, browser):
    with Installation(tmp_path) as site:
        site.up("--demo")
        passwords = dict(re.findall(r"^  (demo-\S+) +(\S+)", site.output(), re.M))
        assert len(set(passwords.values())) == 5
        assert site.sql("SELECT count(*) FROM approvals_approval") == [(3,)]

        def signed_in(name):
            return User(site.url, name, passwords[name]).sign_in(browser)

        maker = signed_in("demo-maker")
        maker.get_by_role("link", name="Start a task").click()
        maker.get_by_role("link", name="send_payment").click()
        maker.get_by_label("to", exact=True).fill("corner-shop")
        maker.get_by_label("amount").fill("25.10 USD")
        maker.get_by_role("button", name="Start send_payment").click()
        maker.get_by_role("link", name="Open the request").click()
        expect(maker.get_by_text("You are a maker")).to_be_visible()

        reviewer = signed_in("demo-reviewer-1")
        reviewer.get_by_role("link", name="Pay 25.10 USD to corner-shop").click()
        reviewer.get_by_role("button", name="Approve").click()
        maker.get_by_role("link", name="send_payment").click()
        expect(maker.locator("#task")).to_contain_text("TR-00001")
        with closing(sqlite3.connect(site.home.path / "demo-bank.sqlite3")) as bank:
            assert bank.execute("SELECT payee, cents FROM transfers").fetchall() == [
                ("corner-shop", 2510)
            ]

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
