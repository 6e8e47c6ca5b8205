from urllib.parse import urlsplit
from uuid import uuid4

import pytest
from playwright.sync_api import expect

from tests.e2e.payments import Payments
from tests.get_browser import launched
from tests.installation import Installation
from tests.waiting import until

APP = {"AGENTOPS_APPS": "tests.e2e.app"}


@pytest.fixture(scope="module")
def variables():
    return APP


@pytest.fixture(scope="module")
def site(tmp_path_factory, variables):
    with Installation(tmp_path_factory.mktemp("site"), **variables) as site:
        site.up("--workers", "2")
        site.agent = site.add_user("agent", "agent")
        site.staff = site.add_user("staff", "reviewer", "operator")
        yield site


@pytest.fixture(scope="module")
def chromium():
    with launched() as browser:
        yield browser


@pytest.fixture
def browser(chromium):
    yield chromium
    for context in chromium.contexts:
        context.close()


@pytest.fixture(scope="module")
def _payments(site):
    return Payments(site)


@pytest.fixture
def payments(_payments):
    """For a module whose `variables` are `payments.APPS`."""
    yield _payments
    _payments.clear()


class World:
    """The outside world as the tools in app.py change it."""

    def __init__(self, site, name=None):
        self.name = name or uuid4().hex[:8]
        self.held = site.home.path / f"{self.name}.hold"
        self.log = site.home.path / f"{self.name}.calls"

    def calls(self):
        """The process id and idempotency key of each call."""
        lines = self.log.read_text().splitlines() if self.log.exists() else []
        return [(int(pid), key) for pid, key in map(str.split, lines)]

    def until_called(self, times=1):
        until(lambda: len(self.calls()) >= times)
        return self.calls()


@pytest.fixture
def world(site):
    world = World(site)
    yield world
    world.held.unlink(missing_ok=True)


def ended(user, task):
    def final():
        standing = user.get(f"/tasks/{task}", wait=1)
        return standing["finished_at"] and standing

    return until(final)


def parts(site):
    until(lambda: site.sql("SELECT count(*) FROM tasks_heartbeat")[0][0] >= 3)
    return [site.process(name).pid for name in ("web", "clock", "worker-1", "worker-2")]


def live_page(user, browser):
    """With its timer for polling off, so that only the socket can update it."""
    page = user.sign_in(browser)
    page.add_init_script("window.setInterval = () => {}")
    return page


def follow(control):
    """Click, and wait for the next page. A key or a navigation sent any sooner may be lost."""
    control.page.wait_for_load_state()  # Or this page's own load would be taken for it.
    with control.page.expect_event("load"):
        control.click()


def visit(page, path):
    """Returns once the page has refreshed itself, which the one before it may also be doing."""

    def is_refresh(response):
        return urlsplit(response.request.headers.get("hx-current-url", "")).path == own_path

    own_path = urlsplit(path).path
    with page.expect_response(is_refresh):
        page.goto(path)
    expect(page.locator("#connection")).to_have_attribute("data-state", "live")
