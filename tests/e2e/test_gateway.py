"""The official MCP client, through the gateway, to real servers."""

import asyncio
import json
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import httpx
import psutil
import pytest
import redis
from mcp import Client
from mcp.client.oauth import BearerAuth

from tests.e2e.outside import halted, next_request, printed, snippet, staffed
from tests.installation import PROJECT, Installation
from tests.ports import free_port
from tests.test_docs import blocks
from tests.waiting import until

POLICY = """
tools:
  "*__note": {category: internal, timeout: 20s, loop_allowed: true}
  local__whoami: {effect: read}
  local__count: {effect: read, loop_allowed: true}
"""


def git(repository, *arguments):
    who = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    return subprocess.check_output(["git", "-C", repository, *who, *arguments], text=True)


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("site"), free_port()
    git(folder, "init", "--quiet", "notes")
    git(folder / "notes", "commit", "--quiet", "--allow-empty", "--message", "Begin")
    crm = ["-m", "tests.e2e.upstream", str(folder / "noted")]
    (guide,) = blocks("docs/building/mcp.md", "json")
    servers = json.loads(guide.replace("/tmp/notes", str(folder / "notes")))["mcpServers"]
    servers["git"]["command"] = str(Path(sys.executable).with_name("mcp-server-git"))
    servers["local"] = {"command": sys.executable, "args": crm, "cwd": str(PROJECT)}
    servers["remote"] = {"url": f"http://127.0.0.1:{port}/mcp"}
    servers["down"] = {"url": f"http://127.0.0.1:{free_port()}/mcp"}
    (folder / "mcp.json").write_text(json.dumps({"mcpServers": servers}))
    (folder / "noted").touch()
    settings = {"AGENTOPS_MCP_SERVERS": str(folder / "mcp.json"), "AGENTOPS_APPS": "tests.e2e.app"}
    with (
        subprocess.Popen([sys.executable, *crm, str(port)], cwd=PROJECT) as remote,
        Installation(folder, no_proxy="*", **settings) as site,
        pytest.MonkeyPatch.context() as patch,
    ):
        try:
            patch.setenv("no_proxy", "*")
            staffed(site.up("--workers", "2"), POLICY)
            site.repository = str(folder / "notes")
            site.noted = lambda: (folder / "noted").read_text().split()
            until(lambda: listens(port))
            yield site
        finally:
            remote.kill()


def ask(site, request, token=None, mode="auto"):
    async def asking():
        auth = BearerAuth(token or site.agent.token)
        async with Client(f"{site.url}/mcp", auth=auth, mode=mode) as client:
            return await request(client)

    return asyncio.run(asking())


def call(site, tool, token=None, **args):
    result = ask(site, lambda client: client.call_tool(tool, args), token)
    text = "\n".join(part.text for part in result.content)
    return (result.meta or {}).get("agentops", {}) | {"text": text, "is_error": result.is_error}


def settled(site, answer):
    while answer["status"] in ("queued", "running", "pending", "held"):
        answer = call(site, "agentops_status", id=answer["id"])
    return answer


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_it_offers_the_upstreams_tools_and_those_that_are_marked(site, mode):
    tools = {t.name: t for t in ask(site, lambda client: client.list_tools(), mode=mode).tools}
    assert {"git__git_commit", "local__note", "remote__note", "agentops_status"} < tools.keys()
    assert [name for name in tools if "__" not in name] == ["double", "agentops_status"]
    reads = [name for name, tool in tools.items() if tool.annotations.read_only_hint]
    assert ("git__git_status" in reads, "remote__whoami" in reads) == (True, False)


def test_reads_pass_without_review(site):
    status = settled(site, call(site, "git__git_status", repo_path=site.repository))
    assert "nothing to commit" in status["text"]
    assert settled(site, call(site, "double", number=21))["text"] == "42"
    assert site.staff.every("/approvals") == []


def test_an_approved_commit_is_made_once(site):
    (Path(site.repository) / "minutes.txt").write_text("Agreed.")
    git(site.repository, "add", ".")
    args = {"repo_path": site.repository, "message": "Add the minutes"}
    with snippet(
        site, "docs/building/mcp.md", 0, changes=("/tmp/notes", site.repository)
    ) as program:
        request = next_request(site)
        again = call(site, "git__git_commit", **args)
        assert (again["status"], again["url"]) == ("pending", request["url"])
        assert again["id"] in again["text"]
        assert git(site.repository, "log", "--format=%s") == "Begin\n"
        site.staff.decide(next_request(site))
        committed = printed(program)
    repeat = call(site, "git__git_commit", **args)
    assert (repeat["repeat"], repeat["text"].startswith(committed)) == (True, True)
    assert git(site.repository, "log", "--format=%s") == "Add the minutes\nBegin\n"


def test_the_annotations_of_an_untrusted_server_do_not_count(site):
    answer = call(site, "remote__whoami", agentops_reason="To say hello")
    site.staff.decide(next_request(site), "reject", comment="Not today")
    answer = settled(site, answer)
    assert (answer["status"], answer["is_error"]) == ("rejected", True)
    assert "Not today" in answer["text"]


def test_the_same_write_is_a_repeat_unless_it_has_a_new_key_or_token(site):
    def note(**more):
        return call(site, "remote__note", text="twice", **more)

    with ThreadPoolExecutor() as pool:
        (id,) = {answer["id"] for answer in pool.map(lambda _: note(), range(4))}
    assert settled(site, note())["id"] == id
    for _ in range(2):
        settled(site, note(agentops_idempotency_key="second"))
    assert site.noted().count("twice") == 2
    settled(site, note(token=site.command("token", "create", "agent")))
    site.sql("UPDATE tasks_task SET finished_at = finished_at - interval '601 s' RETURNING 1")
    settled(site, note())
    assert site.noted().count("twice") == 4


def test_the_kill_switch_stops_a_call(site):
    with halted(site) as until_held:
        answer = call(site, "remote__note", text="halted")
        until_held()
        answer = call(site, "agentops_status", id=answer["id"])
        assert (answer["status"], "halted" in site.noted()) == ("held", False)
    assert settled(site, answer)["text"] == "noted halted"


def test_a_server_that_died_between_calls_leaves_no_doubt(site):
    psutil.Process(int(settled(site, call(site, "local__whoami"))["text"])).kill()
    assert settled(site, call(site, "local__note", text="after"))["status"] == "succeeded"


@pytest.mark.parametrize("text", ["crash", "error", "invalid"])
def test_a_write_that_ends_badly_is_not_made_again(site, text):
    first = settled(site, call(site, "local__note", text=text))
    assert (first["status"], first["is_error"]) == ("unknown", True)
    assert call(site, "local__note", text=text)["id"] == first["id"]
    assert site.noted().count(text) == 1


@pytest.mark.parametrize(
    ("tool", "args", "cause"),
    [
        ("remote__note", {"text": 5}, "5 is not of type 'string'"),
        ("double", {}, "'number' is missing"),
        ("pay", {}, "There is no tool"),
        ("down__note", {}, "Nothing was run"),
        ("agentops_status", {"id": "seven"}, "no such call"),
    ],
)
def test_a_call_that_cannot_run_is_told_why_and_makes_no_task(site, tool, args, cause):
    answer = call(site, tool, **args)
    assert (answer["is_error"], cause in answer["text"], "id" in answer) == (True, True, False)


def test_it_takes_the_token_of_one_who_may_start_tasks(site):
    reviewer = site.add_user("reviewer", "reviewer")
    for token, status in (("wrong", 401), (reviewer.token, 403)):
        headers = {"Authorization": f"Bearer {token}"}
        assert httpx.post(f"{site.url}/mcp", headers=headers, json={}).status_code == status


def count(site, conversation):
    """Call the tool that keeps state, and return which process answered, and what."""
    meta = {"agentops/conversation": conversation}
    sent = ask(site, lambda client: client.call_tool("local__count", {}, meta=meta))
    text = settled(site, sent.meta["agentops"] | {"status": "queued"})["text"]
    worker, server, number = map(int, text.split()[:3])
    return SimpleNamespace(worker=worker, server=server, number=number, text=text)


def test_with_two_workers_each_conversation_keeps_its_own_process(site):
    first = [count(site, "first") for _ in range(6)]
    second = [count(site, "second") for _ in range(2)]
    assert [each.number for each in first] == [1, 2, 3, 4, 5, 6]
    assert [each.number for each in second] == [1, 2]
    assert len({each.server for each in first}) == 1
    # A call that was passed to a worker was taken from its queue, and not left to the clock.
    with redis.Redis.from_url(site.home.embedded_redis_url()) as queues:
        until(lambda: not queues.keys("*agentops.worker.*"))


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL], ids=["drains", "dies"])
def test_a_conversation_outlives_its_worker_and_is_told(site, ending):
    before = count(site, ending.name)
    server = psutil.Process(before.server)
    site.process(worker_named(site, before.worker)).send_signal(ending)
    until(lambda: not server.is_running() or server.status() == psutil.STATUS_ZOMBIE)
    after = count(site, ending.name)
    assert "used a new connection" in after.text
    assert count(site, ending.name).number == 2


def worker_named(site, pid):
    return next(name for name in ("worker-1", "worker-2") if site.process(name).pid == pid)
