import json
import re
from contextlib import suppress

import pytest
import redis
from playwright.sync_api import expect
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from tests.e2e import auditing
from tests.e2e.accessibility import PHONE
from tests.e2e.conftest import ended, follow, live_page, visit
from tests.waiting import until


@pytest.fixture
def page(site, browser):
    page = live_page(site.staff, browser)
    faults = []
    page.on("pageerror", faults.append)
    page.on("console", lambda line: "Content Security" in line.text and faults.append(line.text))
    yield page
    until(lambda: is_cleared(site))
    assert faults == []


def is_cleared(site):
    """A task that has yet to make its request would make it during the next test."""
    for request in site.staff.every("/approvals", status="pending"):
        site.staff.decide(request, "reject", comment="the test is over")
    return not site.sql("SELECT FROM tasks_task WHERE finished_at IS NULL")


def test_a_request_appears_in_the_inbox_and_is_approved_there(site, page, world):
    visit(page, "/approvals/")
    expect(page.get_by_text("All clear")).to_be_visible()
    task = site.agent.submit("paying", name=world.name)
    follow(page.get_by_role("link", name=f"Pay {world.name}"))
    page.get_by_label("Comment").fill("checked")
    page.get_by_role("button", name=f"Approve: Pay {world.name}").click()
    expect(page.get_by_text(f"Approved: Pay {world.name}")).to_be_visible()
    assert (ended(site.agent, task)["state"], len(world.calls())) == ("completed", 1)

    until(lambda: site.staff.every("/audit/actions", q=f"{world.name} outcome:done"))
    answer = auditing.ask(page, f"{world.name} actor:staff")
    assert answer.review == "Approved by staff."
    assert "checked" in answer.seen
    assert answer.outcome == "done"


def test_rows_hold_still_while_requests_come_and_go(site, page):
    first = site.staff.request_of(site.agent.submit("paying", name="first"))
    visit(page, "/approvals/")
    site.staff.decide(first, "reject", comment="no")
    site.agent.submit("paying", name="second")
    expect(page.get_by_role("link", name="1 new")).to_be_visible()
    expect(page.locator("tbody tr")).to_have_text([re.compile("Pay first.*Rejected", re.S)])
    page.get_by_role("link", name="1 new").click()
    expect(page.locator("tbody tr")).to_have_text([re.compile("Pay second")])


def test_an_update_in_the_middle_of_a_click_does_not_lose_it(site, page):
    request = site.staff.request_of(site.agent.submit("paying", name="pressed"))
    visit(page, "/approvals/")
    page.get_by_role("link", name="Pay pressed").hover()
    page.mouse.down()
    site.agent.submit("paying", name="meanwhile")
    expect(page.locator("#pending-count")).to_have_text("2")
    page.mouse.up()
    expect(page).to_have_url(request["url"])


def test_an_update_that_a_press_put_off_comes_afterwards(site, page):
    visit(page, "/approvals/")
    page.get_by_text("All clear").hover()
    page.mouse.down()
    site.agent.submit("paying", name="meanwhile")
    expect(page.locator("#pending-count")).to_have_text("1")
    page.mouse.up()
    expect(page.get_by_role("link", name="Pay meanwhile")).to_be_visible()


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
    expect(page.get_by_label("What you were typing")).to_have_value("half a thought")


def test_a_half_typed_comment_outlives_an_edit_and_the_end_of_a_session(site, page):
    request = site.staff.request_of(site.agent.submit("paying", name="before"))
    visit(page, request["url"])
    page.get_by_label("Comment").press_sequentially("half a ")
    site.staff.decide(request, "edit", args={"name": "after"})
    expect(page.locator("#panel")).to_contain_text("This request has changed")
    page.keyboard.type("thought")
    follow(page.get_by_role("link", name="Show the form"))
    expect(page.get_by_label("Comment")).to_have_value("half a thought")
    page.context.clear_cookies(name="agentops_session")
    site.agent.submit("paying", name="another")
    page.get_by_label("Name").fill(site.staff.name)
    page.get_by_label("Password").fill(site.staff.password)
    page.keyboard.press("Enter")
    expect(page.get_by_label("Comment")).to_have_value("half a thought")


def test_updates_pause_while_rows_are_selected(site, page):
    first = site.staff.request_of(site.agent.submit("paying", name="first"))
    site.staff.request_of(site.agent.submit("paying", name="second"))
    visit(page, "/approvals/")
    page.get_by_label("Select all").check()
    expect(page.locator("#selected")).to_contain_text("2 selected")
    site.staff.decide(first, "reject", comment="no")
    expect(page.locator("#pending-count")).to_have_text("1")
    expect(page.locator("tbody :checked")).to_have_count(2)
    follow(page.get_by_role("button", name="Reject…"))
    page.go_back()
    expect(page.locator("tbody tr")).to_have_count(1)
    expect(page.locator("tbody :checked")).to_have_count(0)
    page.get_by_label("Select all").check()
    follow(page.get_by_role("button", name="Reject…"))
    page.get_by_label("Why reject them?").fill("duplicates")
    page.get_by_role("button", name="Reject 1 request").dblclick()
    expect(page.get_by_text("Rejected: 1 of 1")).to_be_visible()


def test_a_page_catches_up_after_its_socket_is_dropped(site, browser):
    page, sockets = live_page(site.staff, browser), []
    page.route_web_socket("**/live/", sockets.append)
    visit(page, "/tasks/")
    task = site.agent.submit("storing", name="unannounced")
    ended(site.agent, task)
    expect(page.get_by_text(task[:8])).to_have_count(0)
    sockets[-1].close()
    expect(page.get_by_text(task[:8])).to_be_visible()


def test_the_three_main_jobs_by_keyboard_alone(site, page, world):
    def tab_to(name):
        for _ in range(15):
            page.keyboard.press("Tab")
            if page.evaluate("document.activeElement.textContent").strip().startswith(name):
                page.keyboard.press("Enter")
                return
        pytest.fail(f"Tab does not reach {name}")

    task = site.agent.submit("paying", name=world.name)
    site.staff.request_of(task)
    tab_to("Approvals")
    page.wait_for_url("**/approvals/")
    page.keyboard.press("?")
    expect(page.locator("#keys")).to_be_visible()
    for key in ("Escape", "j", "j", "k", "Enter"):
        page.keyboard.press(key)
    page.wait_for_url("**/approvals/*/")
    page.keyboard.type("cjust right\n")
    assert site.staff.request_of(task)
    page.keyboard.press("Control+Enter")
    expect(page.get_by_text(f"Approved: Pay {world.name}")).to_be_visible()
    ended(site.agent, task)

    page.wait_for_load_state()
    tab_to("Halt all agents")
    page.keyboard.type("a drill\n")
    expect(page.locator(".halted")).to_contain_text("a drill")
    site.staff.post("/kill-switch/release", reason="over")

    page.wait_for_load_state()
    page.keyboard.press("/")
    expect(page.get_by_label("Search")).to_be_focused()
    page.keyboard.type(f"{world.name} actor:staff\n")
    page.wait_for_url("**/audit/?q=*")
    page.keyboard.type("j\n")
    expect(page.locator("#decisions")).to_contain_text("just right")


def test_losing_a_role_closes_the_socket_and_the_page(site, browser):
    page = live_page(site.add_user("leaver", "reviewer"), browser)
    visit(page, "/approvals/")
    with open_socket(site, page, site.url) as socket:
        # By then the leaver's own sign-in has been announced.
        task = site.agent.submit("storing", name="marker")
        until(lambda: f"task.{task}" in json.loads(socket.recv(60)))
        site.command("user", "set", "leaver", "--role", "agent")
        assert not any("user" in json.loads(topics) for topics in socket)
    expect(page.get_by_role("heading", name="Not allowed")).to_be_visible()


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
    expect(page.locator("#step-1-summary")).to_contain_text("In flight")
    page.locator("#step-1-summary").click()
    world.held.unlink()
    expect(page.locator("#step-2-summary")).to_contain_text("Done")
    expect(page.locator("#step-1").get_by_text("Output", exact=True)).to_be_visible()
    expect(page.locator("#step-2").get_by_text("Output", exact=True)).to_be_hidden()


def test_an_operator_rolls_a_stuck_task_back_and_watches_its_report_appear(site, page, world):
    task = site.agent.submit("failing", name=world.name, escalating=True)
    visit(page, f"/tasks/{task}/")
    page.get_by_role("link", name="Open the request").click()
    expect(page.locator("#request")).to_contain_text("out of stock")
    follow(page.get_by_role("button", name="Roll the task back"))
    visit(page, f"/tasks/{task}/")
    expect(page.locator("#calls .state")).to_have_text(["Undone", "Undone"])
    expect(page.locator("#actions button")).to_have_count(0)


def test_an_operator_pauses_and_cancels_a_task(site, page, world):
    task = site.agent.submit("paying", name=world.name)
    site.staff.request_of(task)
    visit(page, f"/tasks/{task}/")
    page.get_by_role("button", name="Pause…").click()
    page.locator("#do-pause").get_by_label("Reason").fill("a second look")
    follow(page.get_by_role("button", name="Pause", exact=True))
    expect(page.locator("#task")).to_contain_text("Paused by staff: a second look")
    page.get_by_role("button", name="Cancel…").click()
    page.get_by_role("button", name="Cancel, and undo what can be undone").click()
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
    expect(page.locator("#tasks").get_by_text("Held by the halt")).to_be_visible()
    assert world.calls() == []
    follow(page.get_by_role("link", name="Release…"))
    expect(page.locator("[data-group=to_be_sent]")).to_contain_text(f"Store {world.name}")
    page.get_by_label("Why is it safe now?").fill("mended")
    page.get_by_role("button", name="Release and resume").click()
    assert ended(site.agent, task)["state"] == "completed"


def test_a_phone_without_javascript_can_decide(site, browser, world):
    task = site.agent.submit("paying", name=world.name)
    site.staff.request_of(task)
    phone = site.staff.sign_in(browser, java_script_enabled=False, viewport=PHONE)
    follow(phone.get_by_role("link", name=f"Pay {world.name}"))
    phone.get_by_label("Comment").fill("wrong payee")
    button = phone.get_by_role("button", name="Reject")
    box = button.bounding_box()
    assert box["x"] + box["width"] <= PHONE["width"]
    button.click()
    assert "wrong payee" in ended(site.agent, task)["error"]


def open_socket(site, page, origin):
    cookie = {"Cookie": "; ".join(f"{c['name']}={c['value']}" for c in page.context.cookies())}
    address = f"ws://127.0.0.1:{site.port}/live/"
    return connect(address, origin=origin, additional_headers=cookie, proxy=None)


def test_the_socket_is_closed_to_other_sites(site, page):
    for origin in ("https://elsewhere.example", "http://127.0.0.1:1", "null", None):
        with pytest.raises(InvalidStatus, match="403"):
            open_socket(site, page, origin)
    with open_socket(site, page, site.url) as socket:
        site.agent.submit("paying", name="heard")
        until(lambda: "approval" in json.loads(socket.recv(60)))


def is_subscribed(site):
    """What is announced before that is left to the page's timer."""
    with suppress(redis.RedisError), redis.Redis.from_url(site.home.embedded_redis_url()) as valkey:
        return valkey.pubsub_channels("*__group__*")


@pytest.mark.parametrize("part", ["web", "valkey"])
def test_a_page_is_live_again_after_a_restart(site, page, part):
    visit(page, "/approvals/")
    old = site.process(part)
    old.kill()
    until(lambda: site.process(part).pid != old.pid)
    if part == "valkey":
        until(lambda: is_subscribed(site))
    site.command("submit", "paying", "--input", '{"name": "afterwards"}')
    expect(page.get_by_role("link", name="Pay afterwards")).to_be_visible()
    expect(page.locator("#connection")).to_have_attribute("data-state", "live")
