"""An operator in a browser: what is wrong, has it all stopped, and what will this button do?"""

import re

import pytest
from playwright.sync_api import expect

from tests.e2e.accessibility import PHONE, findings
from tests.e2e.conftest import ended, follow, visit
from tests.e2e.payments import APPS, end_session, page_without_script_errors, sign_in_again


@pytest.fixture(scope="module")
def variables():
    return APPS


@pytest.fixture
def page(payments, browser):
    with page_without_script_errors(payments.operator, browser) as page:
        yield page


def type_a_halt(page, reason):
    page.get_by_role("button", name="Halt all agents").click()
    page.get_by_label("Why halt?").fill(reason)


def test_the_release_page_tells_sent_from_held_and_adds_up_only_the_held(payments, page, world):
    site, operator = payments.site, payments.operator
    in_doubt = payments.unknown_outcome()
    to_recall = site.agent.submit("pay_all_or_none", first="INV-1006", second="INV-1001")
    payments.finance.decide(operator.request_of(to_recall))
    operator.request_of(to_recall)
    to_hold = [payments.request(amount) for amount in ("200.00", "300.50")]
    world.held.touch()
    site.agent.submit("storing", name=world.name)
    world.until_called()

    type_a_halt(page, "the bank is flapping")
    follow(page.get_by_role("button", name="Halt now"))
    expect(page.get_by_text("1 call was already on the way.")).to_be_visible()
    operator.post(f"/tasks/{to_recall}/cancel")
    for request in to_hold:
        payments.finance.decide(request)
    follow(page.get_by_role("link", name="Release…"))

    sent = page.locator("[data-group=may_have_happened]")
    expect(sent.locator(".state")).to_have_text(["Outcome unknown", "In flight"])
    expect(sent).to_contain_text(in_doubt["summary"])
    expect(page.locator("[data-group=to_be_sent] .totals")).to_have_text(
        "Not sent: 2 calls, 500.50 USD"
    )
    expect(page.locator("[data-group=being_undone]")).to_contain_text("540.00 USD")
    expect(page.locator("main")).not_to_contain_text("Next:")
    assert payments.paid_to("orchard-cleaning") == [(54000, False)]
    assert findings(page) == []
    world.held.unlink()


def test_the_cancel_dialog_says_beforehand_what_stays_after_a_commit(payments, page):
    task = payments.site.agent.submit("pay_invoice", number="INV-1004")
    payment = payments.operator.request_of(task)
    visit(page, f"/tasks/{task}/")
    page.get_by_role("button", name="Cancel…").click()
    page.locator("#do-cancel").get_by_label("Reason").fill("wrong supplier")
    expect(page.locator("[data-forecast=never_sent]")).to_contain_text("Pay 312.75 USD")

    # The dialog follows the task while it is open.
    payments.finance.decide(payment)
    expect(page.locator("[data-forecast=stays]")).to_contain_text("Pay 312.75 USD")
    expect(page.locator("[data-forecast=never_sent]")).to_contain_text("Email")
    expect(page.locator("#do-cancel").get_by_label("Reason")).to_have_value("wrong supplier")
    assert findings(page) == []
    follow(page.get_by_role("button", name="Cancel, and undo what can be undone"))
    expect(page.get_by_text("This stays in effect: Pay 312.75 USD")).to_be_visible()
    ended(payments.operator, task)
    assert payments.paid_to("meadow-catering") == [(31275, False)]


def test_a_halt_after_the_session_has_ended_says_not_halted_and_comes_back(payments, page):
    type_a_halt(page, "duplicates at the bank")
    end_session(payments.site, page)
    follow(page.get_by_role("button", name="Halt now"))
    expect(page.get_by_text("Not halted.")).to_be_visible()
    sign_in_again(page, payments.operator)
    expect(page.get_by_label("Why halt?")).to_be_visible()
    expect(page.get_by_label("Why halt?")).to_have_value("duplicates at the bank")
    assert not payments.operator.get("/kill-switch")["halted"]
    follow(page.get_by_role("button", name="Halt now"))
    expect(page.locator(".halted")).to_contain_text("duplicates at the bank")


def test_a_half_typed_halt_outlives_a_sign_in_that_the_page_asks_for_itself(payments, page):
    visit(page, "/tasks/")
    type_a_halt(page, "duplicates at")
    page.context.clear_cookies(name="agentops_session")
    payments.submit()
    sign_in_again(page, payments.operator)
    expect(page.get_by_label("Why halt?")).to_be_visible()
    expect(page.get_by_label("Why halt?")).to_have_value("duplicates at")


def test_a_task_is_found_by_its_payee(payments, page):
    for payee in ("alice", "bob"):
        payments.request(to=payee)
    page.goto("/tasks/")
    page.keyboard.type("/alice\n")
    expect(page.locator("tbody .main a")).to_have_text(["Pay 900.00 USD to alice"])


@pytest.mark.parametrize("path", ["/tasks/?id=alice", "/account/2fa/", "/nowhere/", "/people/"])
def test_agents_can_be_halted_from_an_error_page_and_from_the_account_page(payments, page, path):
    page.goto(path)
    expect(page.get_by_role("navigation", name="Sections")).to_be_visible()
    type_a_halt(page, "from anywhere")
    page.keyboard.press("Enter")
    expect(page.locator(".halted")).to_contain_text("from anywhere")


def test_a_page_that_is_not_allowed_stands_still_and_yet_shows_a_halt(payments, browser):
    page = payments.finance.sign_in(browser)
    visit(page, "/people/")
    page.evaluate("window.isTheSamePage = true")
    payments.operator.post("/kill-switch/trip", reason="a drill")
    expect(page.locator(".halted")).to_contain_text("a drill")
    expect(page.get_by_role("heading", name="Not allowed")).to_be_visible()
    assert page.evaluate("window.isTheSamePage")


def test_a_failed_recall_comes_before_seven_older_routine_requests(payments, page):
    for _ in range(7):
        payments.request()
    stuck = payments.failed_recall()
    for path in ("/", "/approvals/?tab=pending"):
        page.goto(path)
        first = page.locator("main tbody tr").first
        expect(first).to_contain_text("Could not be undone: Pay 390.00 USD")
        expect(first).to_contain_text("has not yet agreed to the recall")
    page.goto(stuck["url"])
    assert findings(page) == []


def test_each_figure_agrees_with_its_list_and_used_says_what_it_includes(payments, page):
    for choice in ("approve", "reject"):
        request = payments.request()
        payments.finance.decide(request, choice, comment="so")
        payments.finish(request)
    ended(payments.operator, payments.site.agent.submit("failing", name="figures"))
    page.goto("/")
    page.locator(".chart .column rect").last.hover()
    expect(page.locator(".chart .column text").last).to_be_visible()
    links = {
        link.get_attribute("href"): link.inner_text() for link in page.locator(".tiles a").all()
    }
    for address, text in links.items():
        page.goto(address)
        expect(page.locator("#tab-all .count")).to_have_text(re.search(r"\d+", text)[0])
    page.goto("/controls/")
    expect(page.get_by_text("“Used” includes calls that were undone")).to_be_visible()


def test_on_a_phone_a_task_keeps_its_note_and_a_breaker_its_cause(payments, browser):
    task = payments.request()["task"]
    payments.operator.post(f"/tasks/{task}/pause", reason="a second look")
    payments.operator.post("/breakers/tool/transfer/trip", reason="duplicates at the bank")
    phone = payments.operator.sign_in(browser, viewport=PHONE)
    for path, text in (("/tasks/", "a second look"), ("/controls/", "duplicates at the bank")):
        phone.goto(path)
        expect(phone.locator("tbody").get_by_text(text)).to_be_visible()
        hidden = "cells => cells.filter((cell) => !cell.checkVisibility()).length"
        assert phone.locator("main > div > table tbody td").evaluate_all(hidden) == 0


def test_every_page_passes_axe_in_either_theme_and_fits_a_phone(payments, browser, world):
    site = payments.site
    done = ended(site.agent, site.agent.submit("failing", name=world.name))["id"]
    request = site.staff.request_of(site.agent.submit("paying", name=world.name))
    admin = site.add_user(
        "an.admin.with.a.long.name@finance.example.com", "admin", "reviewer", group="operations"
    )
    admin.decide(admin.request_of(paid := site.agent.submit("paying", name="reviewed")))
    ended(site.agent, paid)
    page = admin.sign_in(browser)
    page.goto("/account/confirm/")
    page.get_by_label("Password").fill(admin.password)
    follow(page.get_by_role("button", name="Confirm"))
    page.get_by_role("heading", name="Overview").wait_for()
    site.staff.post("/kill-switch/trip", reason="a drill")
    paths = ["/", "/approvals/", request["url"], "/tasks/", f"/tasks/{done}/", "/catalogue/"]
    paths += [
        "/tasks/new/",
        "/tasks/new/?workflow=wiring",
        "/tasks/new/plan/",
        "/people/",
        "/people/1/",
        "/account/deputy/",
    ]
    paths += [
        f"/controls/{tab}"
        for tab in ("", "release/", "alerts/", "notifications/", "policy/", "policy/edit/")
    ]
    paths += [f"/audit/?q=task:{done}", f"/audit/tasks/{done}/", "/account/2fa/totp/activate/"]
    paths += [f"/tasks/{paid}/", f"/audit/tasks/{paid}/", "/audit/", "/audit/events/"]
    (payment,) = site.staff.every("/audit/actions", task=paid, kind="call")
    paths += [f"/audit/actions/{payment['id']}/"]
    found = []
    for path in [*paths, "/nowhere/", "/sign-in/"]:
        if path == "/sign-in/":
            page = browser.new_context(base_url=site.url).new_page()
        page.goto(path)
        found += [(path, finding) for finding in findings(page)]
    site.command("release", "--reason", "over")
    assert found == []
