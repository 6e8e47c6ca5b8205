from playwright.sync_api import expect

from tests.e2e.conftest import ended, follow, live_page, visit
from tests.waiting import until


def test_an_auditor_finds_a_payment_and_takes_proof_of_it_away(site, browser, world, tmp_path):
    task = site.agent.submit("paying", name=world.name)
    site.staff.decide(site.staff.request_of(task), comment="同意退款")
    ended(site.agent, task)
    page = live_page(site.staff, browser)
    visit(page, "/audit/?q=退款+approver:staff")
    page.locator("summary").click()
    expect(page.get_by_role("link", name="Check its proof")).to_be_visible()
    follow(page.get_by_role("link", name="Its whole story"))
    with page.expect_download() as download:
        page.get_by_role("link", name="JSON Lines with proofs").click()
    download.value.save_as(file := tmp_path / "story.jsonl")
    assert "events are as agentops/" in site.command("audit", "verify", str(file))
    assert world.name in site.staff.http.get("/audit/export?format=effects").text

    page.goto(f"/audit/tasks/{task}/")
    expect(page.locator("#effects")).to_contain_text(world.calls()[0][1])
    expect(page.locator("#story").get_by_text("Unsealed")).to_have_count(0)


def test_the_trail_verifies_after_the_clock_is_killed_while_it_is_busy(site, world):
    tasks = [site.agent.submit("storing", name=world.name, times=50) for _ in range(4)]
    world.until_called(50)
    site.process("clock").kill()
    for task in tasks:
        ended(site.agent, task)
    until(lambda: not site.sql("SELECT FROM audit_pending"))
    told = site.command("audit", "verify")
    assert ("as they were" in told, "Warning" in told) == (True, False)
