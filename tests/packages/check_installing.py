"""A new user's first hour, from each kind of install."""

import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import httpx
import pytest

from tests.e2e.conftest import ended
from tests.e2e.test_demo import (
    LEFT_WAITING,
    MAIN_LEDGER,
    ledger,
    until_the_morning_is_over,
    waiting_kinds,
)
from tests.installation import PROJECT, User
from tests.languages.world import CHINESE
from tests.packages.environments import INSTALL, run
from tests.waiting import until

PAGES = [
    *("/", "/approvals/", "/tasks/", "/tasks/new/", "/catalogue/", "/audit/", "/people/"),
    *("/controls/", "/controls/policy/", "/account/password/", "/account/2fa/"),
]
STATIC = PROJECT / "agentops/console/static"
OUTSIDE_AGENT = """
from importlib.util import find_spec
from agentops_gate import Gate

assert not find_spec("django")

@Gate(wait=60).tool
def greet(name: str) -> str:
    return f"Hello, {name}"

print(greet("Ada"))
"""
# Some are imported only when a feature is first used. Those left out need pytest, or run.
IMPORT_ALL = """
import django, importlib, pkgutil

django.setup()
ours = [
    module.name
    for name in ("agentops", "approvals", "audit")
    for module in pkgutil.walk_packages(importlib.import_module(name).__path__, f"{name}.")
    if not module.name.startswith(("agentops.testing", "agentops.starter", "agentops.__main__"))
]
for name in [*ours, "apprise", "pydantic_ai.models.anthropic", "pydantic_ai.models.openai"]:
    importlib.import_module(name)
print(len(ours))
"""


def first_admin(site):
    """A browser that has followed the printed link, and so is signed in."""
    browser = httpx.Client(base_url=site.url, follow_redirects=True, trust_env=False, timeout=60)
    link, password = re.search(r"\S+/setup/\S+", site.output())[0], site.home.secret("admin")
    browser.get(link).raise_for_status()
    form = {"username": "admin", "password": password, "again": password}
    browser.post(link, data=form | {"csrfmiddlewaretoken": browser.cookies["agentops_csrf"]})
    return browser


def fetch(browser, path):
    response = browser.get(path, follow_redirects=False)
    assert (path, response.status_code) == (path, 200)
    return response


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_up_runs_a_users_own_app(environments, tmp_path, source):
    environment, client, app = environments[source], environments["client"], tmp_path / "my app"
    run(environment.bin / "agentops", "init", app, cwd=tmp_path)
    with (
        environment.installation(tmp_path, cwd=app, AGENTOPS_APPS="refunds") as site,
        closing(first_admin(site.up())) as browser,
    ):
        admin = User(site.url, "admin", "", site.command("token", "create", "admin"))
        site.command("policy", "apply", "policy.yaml")
        task = site.command("submit", "refund_order", "--input", '{"number": "A-100"}')
        request = admin.request_of(task)
        assert "Refund 42.00 USD for A-100" in fetch(browser, request["url"]).text
        admin.decide(request)
        assert ended(admin, task)["result"].startswith("refund-")

        pages = [*PAGES, f"/tasks/{task}/", f"/audit/tasks/{task}/"]
        html = "".join(fetch(browser, path).text for path in pages)
        linked = set(re.findall(r'"(/static/[^"]+)"', html))
        assert {path.rsplit(".")[-1] for path in linked} == {"css", "js", "svg"}
        assert all(fetch(browser, path).content for path in linked)
        for file in STATIC.glob("*/*"):
            assert fetch(browser, f"/static/{file.relative_to(STATIC)}").content

        access = {"AGENTOPS_URL": site.url, "AGENTOPS_TOKEN": site.add_user("bot", "agent").token}
        with ThreadPoolExecutor() as pool:
            agent = pool.submit(run, client.python, "-c", OUTSIDE_AGENT, cwd=tmp_path, **access)
            until(lambda: agent.done() or admin.every("/approvals", status="pending"))
            assert not agent.done(), agent.result()
            admin.decide(*admin.every("/approvals", status="pending"))
            assert agent.result() == "Hello, Ada"

        assert "are as they were" in site.command("audit", "verify")
        assert site.interrupt() == 0
        assert "Traceback" not in site.output()
    assert environment.opened_in_the_checkout() == client.opened_in_the_checkout() == []


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo_plays_its_morning_and_speaks_chinese(environments, tmp_path, source):
    environment = environments[source]
    # With this PATH, it finds no gettext programs.
    with environment.installation(tmp_path, cwd=tmp_path, PATH=str(environment.bin)) as site:
        until_the_morning_is_over(site.up("--demo"))
        assert ledger(site) == MAIN_LEDGER
        assert waiting_kinds(site) == LEFT_WAITING
        page = httpx.get(f"{site.url}/sign-in/", headers=CHINESE, trust_env=False)
        assert "登录" in page.text
        assert site.interrupt() == 0
    assert environment.opened_in_the_checkout() == []


def test_every_module_finds_its_dependencies(environments, tmp_path):
    settings = {"DJANGO_SETTINGS_MODULE": "agentops.site.settings", "AGENTOPS_HOME": str(tmp_path)}
    assert int(run(environments["wheel"].python, "-c", IMPORT_ALL, cwd=tmp_path, **settings)) > 100


def test_the_starters_tests_pass(environments, tmp_path, tmp_path_factory):
    environment = environments["wheel"]
    run(environment.bin / "agentops", "init", cwd=tmp_path)
    # Beside the environment, so that the other checks have none of what pytest brings.
    tools = str(tmp_path_factory.mktemp("pytest"))
    run(*INSTALL, "--target", tools, "pytest", cwd=tmp_path)
    assert "3 passed" in run(environment.python, "-m", "pytest", cwd=tmp_path, PYTHONPATH=tools)
    assert environment.opened_in_the_checkout() == []
