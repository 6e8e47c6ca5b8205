import re

from playwright.sync_api import expect

from tests.e2e import auditing
from tests.e2e.conftest import ended, follow, live_page, visit
from tests.waiting import until


def test_an_auditor_finds_a_payment_and_takes_proof_of_it_away(site, browser, world, tmp_path):
    task = site.agent.submit("paying", name=world.name)
    site.staff.decide(site.staff.request_of(task), comment="同意退款")
    ended(site.agent, task)
    page = live_page(site.staff, browser)
    visit(page, "/audit/?q=退款+approver:staff")
    follow(page.locator("#actions a"))
    expect(page.locator("#decisions")).to_contain_text("同意退款")
    follow(page.get_by_role("link", name="Evidence to print"))
    expect(page.locator("#effects")).to_contain_text(world.calls()[0][1])
    with page.expect_download() as download:
        page.get_by_role("link", name="Export with proofs").click()
    download.value.save_as(file := tmp_path / "story.jsonl")
    assert "and its relatives is missing" in site.command("audit", "verify", str(file))
    assert world.name in site.staff.http.get("/audit/export?format=effects").text


def test_a_warning_that_appears_on_an_open_page_is_recorded_as_seen(site, browser, world):
    task = site.agent.submit("paying", name=world.name)
    page = live_page(site.staff, browser)
    visit(page, f"/approvals/{site.staff.request_of(task)['id']}/")
    twin = site.agent.submit("paying", name=world.name)
    expect(page.locator("#warnings")).to_contain_text("is waiting too")
    follow(page.get_by_role("button", name="Approve"))
    site.staff.decide(site.staff.request_of(twin), "reject", comment="a duplicate")

    answer = auditing.ask(page, f"{world.name} approver:staff")
    assert answer.seen.startswith("What staff saw")
    assert "is waiting too" in answer.seen
    assert "was not on their screen" not in answer.seen


def test_an_address_that_was_typed_with_times_gets_its_zone(site, browser):
    page = site.staff.sign_in(browser, timezone_id="Asia/Shanghai")
    page.goto("/audit/?since=2020-01-01T09:00")
    page.wait_for_url("**zone=Asia%2FShanghai")


def test_the_clock_verifies_when_asked_and_the_page_follows_it(site, browser):
    page = site.staff.sign_in(browser)
    page.goto("/audit/")
    follow(page.get_by_role("button", name="Verify now"))
    expect(page.locator("#verification")).to_contain_text(re.compile("verified .* for staff"))


def test_the_trail_verifies_after_the_clock_is_killed_while_it_is_busy(site, world):
    tasks = [site.agent.submit("storing", name=world.name, times=50) for _ in range(4)]
    world.until_called(50)
    site.process("clock").kill()
    for task in tasks:
        ended(site.agent, task)
    until(lambda: not site.sql("SELECT FROM audit_pending"))
    told = site.command("audit", "verify")
    assert ("as they were" in told, "Warning" in told) == (True, False)
