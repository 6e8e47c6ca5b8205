"""Makes the manual's pictures from the demo: `python -m tests.screenshots`.

It starts the demo in a temporary home, waits for the end of its morning, and then follows the
guides in a browser. Look at the pictures afterwards, because the guides describe them.
"""

import re
import tempfile

from playwright.sync_api import expect

from tests.e2e.conftest import follow
from tests.e2e.test_demo import until_the_morning_is_over
from tests.get_browser import launched
from tests.installation import PROJECT, Installation, User
from tests.waiting import until

IMAGES = PROJECT / "docs" / "images"
# Taller than any picture, so that nothing scrolls and no sticky bar covers a row.
WINDOW = {"width": 1200, "height": 2000}
MARGIN_PIXELS = 12
PAYMENT = "Pay 1,250.00 USD to harbour-paper"


def save(page, name, *, top="main > :visible", bottom):
    """Save the page from the first match of `top` to the lowest match of `bottom`."""
    expect(page.locator("#connection")).to_have_attribute("data-state", "live")
    page.mouse.move(0, 0)
    start = max(page.locator(top).first.bounding_box()["y"] - MARGIN_PIXELS, 0)
    boxes = [element.bounding_box() for element in page.locator(bottom).all()]
    end = max(box["y"] + box["height"] for box in boxes) + MARGIN_PIXELS
    clip = {"x": 0, "y": start, "width": WINDOW["width"], "height": end - start}
    picture = page.screenshot(path=IMAGES / f"{name}.png", clip=clip)
    print(f"{name}.png: {len(picture) // 1000} KB")


def open_request(page, title):
    page.goto("/approvals/")
    follow(page.get_by_role("link", name=title))


def search(page, path, words):
    page.goto(path)
    page.locator("#q").fill(words)
    follow(page.get_by_role("button", name="Search"))


def picture_operating(operator):
    operator.goto("/")
    save(operator, "overview", top="header", bottom="#stuck")
    open_request(operator, "Did this happen?")
    save(operator, "outcome", top="#action", bottom="#panel, #reasons + p")
    search(operator, "/tasks/", "INV-2011")
    follow(operator.get_by_role("link", name="Pay invoice INV-2011"))
    save(operator, "task", bottom="#task > .entry")


def picture_reviewing(reviewer):
    reviewer.goto("/approvals/")
    save(reviewer, "inbox", bottom="#inbox")
    open_request(reviewer, "n0rthgate-steel")
    save(reviewer, "approval", top="#action", bottom="#reasons")
    open_request(reviewer, "Month-end payables")
    for repeat in (26, 27):
        reviewer.get_by_role("button", name=f"Drop line {repeat}").click()
        reviewer.get_by_role("button", name=f"Keep line {repeat}").wait_for()
    save(reviewer, "batch", top="#action", bottom="#exceptions + p")


def picture_a_halt(operator, reviewer):
    """Approve a payment during a halt, so that the release has something to send."""
    operator.get_by_role("button", name="Halt all agents").click()
    operator.get_by_label("Why halt?").fill("The bank reports double payments.")
    follow(operator.get_by_role("button", name="Halt now"))
    open_request(reviewer, PAYMENT)
    follow(reviewer.get_by_role("button", name="Approve"))
    follow(operator.get_by_role("link", name="Release…"))
    expect(operator.locator("[data-group=to_be_sent]")).to_contain_text(PAYMENT)
    save(operator, "release", top="header", bottom="#held")


def picture_auditing(auditor):
    def story_is_complete():
        auditor.reload()
        is_done = auditor.locator("#action [data-outcome=done]").count()
        return is_done and not auditor.get_by_text("sealed yet").count()

    search(auditor, "/audit/", "harbour-paper $1,250")
    follow(auditor.get_by_role("link", name=PAYMENT))
    until(story_is_complete)
    save(auditor, "story", bottom=".story")
    search(auditor, "/audit/", "tool:transfer amount>2,000 amount<20,000")
    follow(auditor.get_by_role("button", name="Verify now"))
    expect(auditor.locator("#verification")).to_contain_text("just now for demo-auditor")
    save(auditor, "audit-search", bottom="#results")


def main():
    with (
        tempfile.TemporaryDirectory() as folder,
        Installation(folder) as site,
        launched() as browser,
    ):
        until_the_morning_is_over(site.up("--demo"))
        passwords = dict(re.findall(r"^  (demo-\S+) +(\S+)", site.output(), re.M))
        operator, reviewer, auditor = (
            User(site.url, name, passwords[name]).sign_in(
                browser, viewport=WINDOW, timezone_id="UTC", locale="en-GB"
            )
            for name in ("demo-operator", "demo-reviewer-1", "demo-auditor")
        )
        picture_operating(operator)
        picture_reviewing(reviewer)
        picture_a_halt(operator, reviewer)
        site.command("release", "--reason", "The bank has corrected its report.")
        picture_auditing(auditor)


if __name__ == "__main__":
    main()
