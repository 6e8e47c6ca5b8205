import json
import re

import pytest
from playwright.sync_api import expect
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from tests.e2e.conftest import ended, live_page, visit
from tests.waiting import until


@pytest.fixture
def page(site, browser):
    page = live_page(site.staff, browser)
    faults = []
    page.on("pageerror", faults.append)
    page.on("console", lambda line: "Content Security" in line.text and faults.append(line.text))
    yield page
    for request in site.staff.every("/approvals", status="pending"):
        site.staff.decide(request, "reject", comment="the test is over")
    assert faults == []


def test_a_request_appears_in_the_inbox_and_is_approved_there(site, page, world):
    visit(page, "/approvals/")
    expect(page.get_by_text("All clear")).to_be_visible()
    task = site.agent.submit("paying", name=world.name)
    page.get_by_role("link", name=f"Pay {world.name}").click()
    page.get_by_label("Comment").fill("checked")
    page.get_by_role("button", name=f"Approve: Pay {world.name}").click()
    expect(page.get_by_text(f"Approved: Pay {world.name}")).to_be_visible()
    assert (ended(site.agent, task)["state"], len(world.calls())) == ("completed", 1)

    page.get_by_role("link", name="Audit").click()
    page.get_by_label("Search").fill(f"{world.name} actor:staff")
    page.keyboard.press("Enter")
    expect(page.locator("details")).to_have_count(1)
    expect(page.locator("summary")).to_contain_text(re.compile("approval.approved.*checked", re.S))


def test_rows_hold_still_while_requests_come_and_go(site, page):
    first = site.staff.request_of(site.agent.submit("paying", name="first"))
    visit(page, "/approvals/")
    site.staff.decide(first, "reject", comment="no")
    site.agent.submit("paying", name="second")
    expect(page.get_by_role("link", name="1 new")).to_be_visible()
    expect(page.locator("tbody tr")).to_have_text([re.compile("Pay first.*Rejected", re.S)])
    page.get_by_role("link", name="1 new").click()
    expect(page.locator("tbody tr")).to_have_text([re.compile("Pay second")])


def test_an_update_keeps_a_half_typed_comment_until_someone_else_decides(site, page):
    request = site.staff.request_of(site.agent.submit("paying", name="mine"))
    visit(page, request["url"])
    page.get_by_label("Comment").fill("half a thought")
    site.agent.submit("paying", name="another")
    expect(page.locator("#pending-count")).to_have_text("2")
    expect(page.get_by_label("Comment")).to_have_value("half a thought")
    site.staff.decide(request, "reject", comment="from elsewhere")
    expect(page.locator("#panel")).to_contain_text("from elsewhere")
    expect(page.get_by_role("button", name="Approve")).to_have_count(0)


def test_the_second_half_of_a_double_click_decides_nothing(site, page):
    request = site.staff.request_of(site.agent.submit("paying", name="next in line"))
    visit(page, request["url"])
    button = page.get_by_role("button", name="Approve")
    click = """(button) => button.dispatchEvent(
        new MouseEvent("click", {detail: 2, bubbles: true, cancelable: true}))"""
    assert button.evaluate(click) is False


def test_the_timeline_grows_and_keeps_what_was_opened(site, page, world):
    world.held.touch()
    visit(page, f"/tasks/{site.agent.submit('storing', name=world.name, times=2)}/")
    expect(page.locator("#step-1 summary")).to_contain_text("Running")
    page.locator("#step-1 summary").click()
    world.held.unlink()
    expect(page.locator("#step-2 summary")).to_contain_text("Succeeded")
    expect(page.locator("#step-1").get_by_text("Output")).to_be_visible()
    expect(page.locator("#step-2").get_by_text("Output")).to_be_hidden()


def test_an_operator_rolls_a_stuck_task_back_and_watches_its_report_appear(site, page, world):
    task = site.agent.submit("failing", name=world.name, escalating=True)
    visit(page, f"/tasks/{task}/")
    page.get_by_role("link", name="Open the request").click()
    expect(page.locator("#request")).to_contain_text("out of stock")
    page.get_by_role("button", name="Roll the task back").click()
    visit(page, f"/tasks/{task}/")
    expect(page.locator("#report")).to_contain_text(f"UndoneStore {world.name}")
    expect(page.locator("#actions button")).to_have_count(0)


def test_an_operator_pauses_and_cancels_a_task(site, page, world):
    task = site.agent.submit("paying", name=world.name)
    site.staff.request_of(task)
    visit(page, f"/tasks/{task}/")
    page.get_by_role("button", name="Pause…").click()
    page.locator("#do-pause").get_by_label("Reason").fill("a second look")
    page.get_by_role("button", name="Pause", exact=True).click()
    expect(page.locator("#task")).to_contain_text("Paused by staff: a second look")
    page.get_by_role("button", name="Cancel…").click()
    page.get_by_role("button", name="Cancel, and undo what it has done").click()
    expect(page.locator("#report")).to_contain_text("safe to submit again")
    assert world.calls() == []


def test_a_trip_on_one_page_shows_on_another_and_holds_work(site, browser, page, world):
    visit(page, "/tasks/")
    other = site.staff.sign_in(browser)
    other.get_by_role("button", name="Halt all agents").click()
    other.get_by_label("Why halt?").fill("duplicates at the bank")
    other.keyboard.press("Enter")
    expect(page.locator(".halted")).to_contain_text("duplicates at the bank")
    expect(page).to_have_title(re.compile("HALTED"))
    expect(page.locator("link[rel=icon]")).to_have_attribute("href", re.compile("halted"))

    task = site.agent.submit("storing", name=world.name)
    expect(page.get_by_text("Waiting for kill switch")).to_be_visible()
    assert world.calls() == []
    page.get_by_role("button", name="Release…").click()
    page.get_by_label("Why is it safe now?").fill("mended")
    page.get_by_role("button", name="Release and resume").click()
    assert ended(site.agent, task)["state"] == "completed"


def test_a_phone_without_javascript_can_decide(site, browser, world):
    task = site.agent.submit("paying", name=world.name)
    site.staff.request_of(task)
    phone = site.staff.sign_in(
        browser, java_script_enabled=False, viewport={"width": 360, "height": 640}
    )
    phone.get_by_role("link", name=f"Pay {world.name}").click()
    phone.get_by_label("Comment").fill("wrong payee")
    button = phone.get_by_role("button", name="Reject")
    box = button.bounding_box()
    assert box["x"] + box["width"] <= 360
    button.click()
    assert "wrong payee" in ended(site.agent, task)["error"]


def test_the_socket_is_closed_to_strangers_and_to_other_sites(site, page):
    cookie = {"Cookie": "; ".join(f"{c['name']}={c['value']}" for c in page.context.cookies())}
    address = f"ws://127.0.0.1:{site.port}/live/"
    for origin, headers in ((site.url, {}), ("https://elsewhere.example", cookie)):
        with pytest.raises(InvalidStatus, match="403"):
            connect(address, origin=origin, additional_headers=headers, proxy=None)
    with connect(address, origin=site.url, additional_headers=cookie, proxy=None) as socket:
        site.agent.submit("paying", name="heard")
        until(lambda: "approval" in json.loads(socket.recv(60)))


@pytest.mark.parametrize("part", ["web", "valkey"])
def test_a_page_is_live_again_after_a_restart(site, page, part):
    visit(page, "/approvals/")
    old = site.process(part)
    old.kill()
    until(lambda: site.process(part).pid != old.pid)
    site.command("submit", "paying", "--input", '{"name": "afterwards"}')
    expect(page.get_by_role("link", name="Pay afterwards")).to_be_visible()
    expect(page.locator("#connection")).to_have_text("● Live")
