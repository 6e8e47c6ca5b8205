import os

import pytest

from agentops import starter
from tests.coding_agent.agents import ClaudeCode, Codex, install_packages
from tests.driving import in_thread
from tests.installation import Installation
from tests.ports import free_port
from tests.waiting import until


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    return install_packages(os.environ.get("CODING_AGENTS") or tmp_path_factory.mktemp("npm"))


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    starter.main([str(folder), "--coding-agents"])
    with Installation(folder) as site:
        site.up().command("policy", "apply", str(folder / "policy.yaml"))
        site.staff = site.add_user("staff", "reviewer", "operator")
        yield site


@pytest.fixture(params=[ClaudeCode, Codex], ids=["claude-code", "codex"])
def agent(request, programs, site, tmp_path):
    return request.param(programs, tmp_path, site.add_user(tmp_path.name, "agent"))


def decide_next(site, decision="approve", **more):
    request = until(lambda: site.staff.every("/approvals", status="pending"), 60)[0]
    site.staff.decide(request, decision, **more)
    return request


def calls_of(agent):
    """Each call's status, oldest first, once none is open."""
    until(lambda: all(task["finished_at"] for task in agent.user.every("/tasks")))
    return [agent.user.get(f"/calls/{task['id']}") for task in agent.user.every("/tasks")][::-1]


def made(agent):
    return sorted(path.name for path in agent.project.glob("*.txt"))


def test_a_command_is_allowed_approved_rejected_and_stopped(site, agent):
    def review():
        decide_next(site)
        decide_next(site, "reject", comment="Not that file")

    def after_a_halt():
        site.command("halt", "--reason", "drill")
        return agent.shell("ls")

    agent.install_hooks()
    reviewing = in_thread(review)
    try:
        told = agent.run(
            agent.shell("git status"),
            agent.shell("cat missing"),
            agent.shell("touch approved.txt"),
            agent.shell("git status && touch rejected.txt"),
            after_a_halt,
        )
    finally:
        site.attempt("release", "--reason", "over")
    reviewing.result(5)
    assert "No commits yet" in told[0]
    assert "Not that file" in told[3]
    assert "kill switch" in told[4]
    assert made(agent) == ["approved.txt"]
    calls = calls_of(agent)
    assert [call["status"] for call in calls] == [*["succeeded"] * 3, "rejected", "cancelled"]
    assert "No commits yet" in calls[0]["result"]["output"]


def test_a_late_approval_serves_the_next_try_and_an_edit_replaces_the_command(site, agent):
    def after_an_edit():
        decide_next(site, "edit", args={"command": "touch edited.txt"})
        decide_next(site)
        return agent.shell("touch asked.txt")

    agent.install_hooks("--wait", "0")
    told = agent.run(agent.shell("touch asked.txt"), after_an_edit, agent.shell("touch edited.txt"))
    assert "waits for a person" in told[0]
    assert "touch edited.txt" in told[1]
    assert made(agent) == ["edited.txt"]
    assert [call["status"] for call in calls_of(agent)] == ["succeeded"]


def test_the_same_command_with_the_same_output_is_a_loop(agent):
    agent.install_hooks()
    told = agent.run(*[agent.shell("git status")] * 3)
    assert ["learnt nothing new" in text for text in told] == [False, False, True]


def test_an_edit_waits_for_a_person(site, agent):
    agent.install_hooks()
    reviewing = in_thread(decide_next, site)
    agent.run(agent.write("new.txt", "hello"))
    assert reviewing.result(5)["summary"].endswith("new.txt")
    assert (agent.project / "new.txt").read_text() == "hello\n"
    assert [call["status"] for call in calls_of(agent)] == ["succeeded"]


def test_nothing_runs_without_the_server_or_without_the_hook(agent):
    agent.install_hooks()
    (told,) = agent.run(agent.shell("touch a.txt"), url=f"http://127.0.0.1:{free_port()}")
    assert "could not be checked" in told
    agent.install_hooks("--program", str(agent.project / "uninstalled"))
    (told,) = agent.run(agent.shell("touch b.txt"))
    assert "uninstalled" in told
    assert made(agent) == []


@pytest.mark.parametrize("agent", [ClaudeCode], indirect=True)
def test_a_call_that_the_agents_own_permissions_decline_asks_no_operator(site, agent):
    agent.install_hooks()
    reviewing = in_thread(decide_next, site)
    agent.run(agent.shell("touch declined.txt"), own_permissions="Read")
    reviewing.result(5)
    assert made(agent) == []
    assert [call["status"] for call in calls_of(agent)] == ["unknown"]
    assert site.staff.every("/approvals", status="pending") == []
