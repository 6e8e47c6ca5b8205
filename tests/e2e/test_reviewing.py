"""A reviewer in a browser: no decision is made by accident, and none is lost without a word."""

import re

import pytest
from playwright.sync_api import expect

from tests.e2e.accessibility import findings
from tests.e2e.conftest import follow, visit
from tests.e2e.payments import APPS, end_session, page_without_script_errors, sign_in_again


@pytest.fixture(scope="module")
def variables():
    return APPS


@pytest.fixture
def page(payments, browser):
    with page_without_script_errors(payments.finance, browser) as page:
        yield page


def button(page, name):
    return page.get_by_role("button", name=name)


def start_editing(page, request, **typed):
    page.goto(request["url"])
    page.get_by_text("Edit the call").click()
    for label, text in typed.items():
        page.get_by_label(label, exact=True).fill(text)


def press_and_follow(page, key):
    with page.expect_event("load"):
        page.keyboard.press(key)


def test_approve_is_not_possible_while_an_edit_is_unsaved(payments, page):
    request = payments.request("900.00")
    start_editing(page, request, Amount="90.00")
    expect(button(page, "Approve")).to_be_disabled()
    page.keyboard.press("Enter")
    page.get_by_label("Comment").press("Control+Enter")
    page.get_by_text("Edit the call").click()
    expect(page.get_by_text("Save or discard your edit first.")).to_be_visible()
    assert payments.reread(request)["decisions"] == []

    page.get_by_text("Edit the call").click()
    follow(page.get_by_role("link", name="Discard"))
    expect(button(page, "Approve")).to_be_enabled()
    start_editing(page, request, Amount="90.00")
    press_and_follow(page, "Control+Enter")
    payments.treasury.decide(payments.reread(request))
    payments.finish(request)
    assert payments.paid_to(request["args"]["to"]) == [(9000, False)]


def test_without_scripts_the_server_refuses_an_approval_over_an_unsaved_edit(payments, browser):
    request = payments.request("900.00")
    page = payments.finance.sign_in(browser, java_script_enabled=False)
    start_editing(page, request, Amount="90.00")
    page.keyboard.press("Enter")
    follow(button(page, "Approve"))
    expect(page.get_by_role("alert")).to_contain_text("Not approved")
    expect(page.get_by_label("Amount")).to_have_value("90.00")
    assert payments.reread(request)["decisions"] == []


def test_a_comment_on_a_question_never_becomes_its_answer(payments, page):
    request = payments.operator.request_of(
        payments.site.agent.submit("pay_invoice", number="INV-1003")
    )
    page.goto(request["url"])
    page.keyboard.type("c700")
    expect(page.get_by_label("Comment")).to_have_value("700")
    press_and_follow(page, "Control+Enter")
    expect(page.get_by_role("alert")).to_contain_text("Pick an answer")
    assert payments.reread(request)["status"] == "pending"

    page.get_by_label("690.00 USD").check()
    page.get_by_label("Your own answer").fill("700")
    expect(page.get_by_label("Something else")).to_be_checked()
    follow(button(page, "Answer"))
    expect(page.locator("#panel")).to_contain_text("700 USD")


def test_no_shortcut_picks_among_outcomes_and_a_settlement_says_which_it_was(payments, browser):
    request = payments.unknown_outcome()
    page = payments.operator.sign_in(browser)
    page.goto(request["url"])
    assert findings(page) == []
    page.keyboard.type("cI will ask the bank")
    expect(page.get_by_label("Comment")).to_have_value("I will ask the bank")
    for key in ("Control+Enter", "Control+Enter", "Enter", "a", "Enter"):
        page.keyboard.press(key)
    page.get_by_label("Bank receipt").press("Enter")
    follow(button(page, "It did not happen"))
    expect(page.locator("#panel h2")).to_have_text("Settled: it did not happen")
    assert [each["decision"] for each in payments.reread(request)["decisions"]] == [
        "did_not_happen"
    ]


def test_a_decision_after_the_session_has_ended_comes_back_with_its_text(payments, page):
    request = payments.request()
    page.goto(request["url"])
    page.get_by_label("Comment").fill("wrong account")
    end_session(payments.site, page)
    follow(button(page, "Reject"))
    expect(page.get_by_text("Nothing was decided.")).to_be_visible()
    sign_in_again(page, payments.finance)
    expect(page.get_by_label("Comment")).to_have_value("wrong account")
    expect(page.get_by_text("Nothing was decided.")).to_be_visible()
    assert payments.reread(request)["status"] == "pending"


@pytest.mark.parametrize("amount", ["900.00", "18000.00"], ids=["one stage", "undo window"])
def test_a_second_click_on_the_same_spot_decides_nothing(payments, page, amount):
    first, second = payments.request(amount), payments.request(amount)
    if amount != "900.00":
        for request in (first, second):
            payments.finance.decide(request)
        page = payments.treasury.sign_in(page.context.browser)
    page.goto(first["url"])
    box = button(page, "Approve").bounding_box()
    spot = (box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
    with page.expect_event("load"):
        page.mouse.click(*spot)
    page.mouse.click(*spot)
    follow(page.get_by_role("link", name="Next of 1"))
    expect(page).to_have_url(second["url"])
    assert payments.reread(first)["status"] == "approved"
    assert payments.reread(second)["status"] == "pending"


def test_the_loser_of_a_race_is_told_keeps_their_text_and_can_still_object(payments, page):
    request = payments.request("18000.00")
    visit(page, request["url"])
    page.get_by_label("Comment").fill("the account has changed")
    payments.more_finance.decide(request)
    expect(page.locator("#panel")).to_contain_text("It already has the approval of your group")
    expect(page.get_by_label("Comment")).to_have_value("the account has changed")
    follow(button(page, "Reject"))
    expect(page.get_by_text("Rejected, although farid had approved it")).to_be_visible()
    assert payments.reread(request)["decisions"][-1]["comment"] == "the account has changed"


def test_an_edited_payment_shows_old_and_new_side_by_side(payments, page):
    request = payments.request("900.00", to="old-payee")
    edit = {"to": "new-payee", "amount": {"amount": "9000.00", "currency": "USD"}}
    payments.more_finance.decide(request, "edit", args=edit)
    page.goto(request["url"])
    expect(page.locator(".change")).to_contain_text("farid edited it")
    expect(page.locator(".compared .old")).to_have_text(["old-payee", "900.00 USD"])
    expect(page.locator(".compared .new")).to_have_text(["new-payee", "9,000.00 USD"])
    assert findings(page) == []


def test_an_edit_that_nobody_could_approve_gets_a_warning_before_it_is_saved(payments, page):
    request = payments.request("18000.00", on_behalf_of=payments.more_finance.name)
    start_editing(page, request, Amount="17000.00")
    follow(button(page, "Save the edit"))
    expect(page.locator("#edit")).to_contain_text("Nobody could approve the call after this edit")
    expect(button(page, "Approve")).to_be_disabled()
    assert payments.reread(request)["digest"] == request["digest"]
    assert findings(page) == []


def test_the_only_operator_is_warned_before_proposing_a_policy(payments, browser):
    page = payments.operator.sign_in(browser)
    page.goto("/controls/policy/edit/")
    expect(page.get_by_text("Nobody could approve your change.")).to_be_visible()


def test_a_fallback_says_what_it_stands_in_for_and_why(payments, page):
    page.goto(payments.wire()["url"])
    story = "This is a fallback.*Pay 50.00 USD.*breaker.*duplicates at the bank"
    expect(page.locator("#warnings")).to_contain_text(re.compile(story, re.S))
    expect(page.locator("#action")).to_contain_text("It cannot be undone.")


def test_a_payee_that_only_looks_known_is_pointed_out_and_has_no_shortcut(payments, page):
    known = payments.request(to="acme-ltd")
    payments.finance.decide(known)
    payments.finish(known)
    request = payments.request(to="acme-1td")
    page.goto(request["url"])
    expect(page.locator("#warnings")).to_contain_text("“acme-1td” looks like “acme-ltd”")
    page.keyboard.press("c")
    page.keyboard.press("Control+Enter")
    expect(page.locator("#panel [data-buttons]")).to_be_focused()
    assert payments.reread(request)["status"] == "pending"


def test_an_empty_payee_is_refused_beside_its_field(payments, page):
    request = payments.request()
    start_editing(page, request, Payee="")
    follow(button(page, "Save the edit"))
    expect(page.get_by_label("Payee")).to_be_focused()
    expect(page.get_by_label("Payee")).to_have_accessible_description("This cannot be empty.")
    assert payments.reread(request)["digest"] == request["digest"]


def start_payment(page, amount, currency="USD"):
    page.goto("/tasks/new/?workflow=send_payment")
    page.get_by_label("Payee").fill("closed-for-the-test")
    page.get_by_label("Amount").fill(amount)
    page.get_by_label("Currency").fill(currency)
    follow(button(page, "Start the task"))


def test_an_odd_amount_is_flagged_before_a_task_starts(payments, browser):
    page = payments.operator.sign_in(browser)
    odd = {("0", "USD"): "is zero", ("0.001", "USD"): "decimal places", ("5", "XYZ"): "not a known"}
    for typed, warning in odd.items():
        start_payment(page, *typed)
        expect(page.locator("#start")).to_contain_text(warning)
    page.get_by_label("I have read this").check()
    follow(button(page, "Start the task"))
    expect(page.locator("h1")).to_contain_text("Pay 5 XYZ")


def test_an_amount_is_typed_as_people_type_it_and_its_errors_are_plain(payments, browser):
    page = payments.operator.sign_in(browser)
    for typed, shown in (("25", "25 USD"), ("$25", "25 USD"), ("1,700.50", "1,700.50 USD")):
        start_payment(page, typed)
        expect(page.locator("h1")).to_contain_text(f"Pay {shown}")
    start_payment(page, "25,5")
    expect(page.get_by_label("Amount")).to_have_accessible_description(re.compile("Write a number"))
    assert findings(page) == []


def test_forty_two_rows_are_rejected_with_a_few_keys_and_back_still_works(payments, page):
    for task, _ in [payments.submit() for _ in range(42)]:
        payments.operator.request_of(task)
    page.goto("/approvals/")
    page.keyboard.type("Xjxa")
    expect(page.locator("#selected")).to_contain_text("41 selected")
    press_and_follow(page, "Enter")
    page.keyboard.type("duplicates")
    press_and_follow(page, "Control+Enter")
    expect(page.get_by_text("Rejected: 41 of 41.")).to_be_visible()
    page.go_back()
    expect(page.get_by_text("There is nothing to reject.")).to_be_visible()


def test_back_works_after_a_refused_decision_too(payments, page):
    request = payments.request()
    page.goto(request["url"])
    follow(button(page, "Reject"))
    expect(page.get_by_role("alert")).to_contain_text("Say in a comment why")
    follow(page.get_by_role("link", name="Tasks", exact=True))
    page.go_back()
    expect(button(page, "Approve")).to_be_visible()


def test_a_recall_reads_as_one_and_an_expired_request_keeps_its_comments(payments, page):
    recalled, expired = payments.request("18000.00"), payments.request("18000.00")
    for request in (recalled, expired):
        payments.finance.decide(request, comment="I checked the order")
    payments.treasury.decide(recalled)
    page.goto(recalled["url"])
    page.get_by_text("Recall…").click()
    follow(button(page, "Recall it"))
    expect(page.locator("#action .badge")).to_have_text(["Recalled", "Did not happen"])

    past = "UPDATE approvals_approval SET risk = 'low', deadline = now(), attend_at = now()"
    payments.site.sql(f"{past} WHERE id = %s RETURNING 1", expired["id"])
    page.goto(expired["url"])
    expect(page.locator("#panel h2")).to_have_text("Expired")
    expect(page.locator("#decisions")).to_contain_text("I checked the order")
