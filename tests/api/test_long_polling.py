"""Long polls, through the whole ASGI application."""

import threading

import pytest
from channels.layers import get_channel_layer
from django.db.backends.utils import CursorWrapper

from agentops.accounts import tokens
from agentops.accounts.callers import THE_SERVER
from agentops.api import task_watcher, throttling
from agentops.engine.live_updates import GROUP
from agentops.tasks import actions
from agentops.tasks.models import Task
from tests.api.conftest import detail
from tests.driving import Desk, decide, run, run_all, start
from tests.engine.chains import in_two_tasks, mailbox, send
from tests.waiting import until

POLLS = 30


@pytest.fixture
def task(cast):
    return start(Desk().pay, cast.agent)


@pytest.fixture(autouse=True)
def _quick_sweeps(monkeypatch):
    """No clock runs here, so nothing is announced, just as if Redis lost every notice."""
    monkeypatch.setattr(task_watcher, "SWEEP_SECONDS", 0.05)


@pytest.fixture
def no_sweeps(_quick_sweeps, monkeypatch):
    monkeypatch.setattr(task_watcher, "SWEEP_SECONDS", 3600)


@pytest.fixture
def queries(monkeypatch):
    """The statements of every thread."""
    made, execute = [], CursorWrapper._execute

    def noting(cursor, sql, *rest):
        made.append(sql)
        return execute(cursor, sql, *rest)

    monkeypatch.setattr(CursorWrapper, "_execute", noting)
    return made


@pytest.fixture
def checks(web, monkeypatch):
    """The tasks that the watcher has read, for each of its queries."""
    done, read_versions = [], task_watcher.read_versions

    def noting(ids):
        versions = read_versions(ids)
        done.append(ids)
        return versions

    monkeypatch.setattr(web.dispatcher.watcher, "read", noting)
    return done


@pytest.mark.parametrize("is_approved", [False, True])
def test_a_long_poll_ends_on_a_new_request_or_a_final_state(cast, api, web, task, is_approved):
    if is_approved:
        decide(cast.reviewer, run(task))
    answer = web.get(api.auditor, f"/tasks/{task.pk}", wait=300)
    web.until_waiting(1)
    run(task)
    assert answer.result(60).json()["state"] == ("completed" if is_approved else "waiting")


def test_a_caller_hears_at_once_of_a_change_since_it_looked(api, web):
    Desk()
    submitted = api.agent.post("/tasks", {"workflow": "pay"}).json()
    run(Task.objects.get())
    answer = web.get(api.agent, f"/tasks/{submitted['id']}", wait=300, since=submitted["version"])
    assert answer.result(60).json()["waiting_for"] == "approval"


def test_a_caller_that_is_up_to_date_waits_for_the_next_change(cast, api, web, task):
    version = api.agent.get(f"/tasks/{run(task).pk}").json()["version"]
    answer = web.get(api.agent, f"/tasks/{task.pk}", wait=300, since=version)
    web.until_waiting(1)
    actions.pause(cast.operator, task.pk)
    assert answer.result(60).json()["paused"]


def test_a_second_request_that_looks_like_the_first_is_a_change(cast, api, task):
    before = api.agent.get(f"/tasks/{run(task).pk}").json()
    decide(cast.reviewer, task, "edit", args={"to": "north"})
    assert api.agent.get(f"/tasks/{run(task).pk}").json()["version"] != before["version"]


def test_without_since_an_open_request_does_not_end_the_wait(cast, api, web, task):
    answer = web.get(api.agent, f"/tasks/{run(task).pk}", wait=300)
    web.until_waiting(1)
    decide(cast.reviewer, task)
    run(task)
    assert answer.result(60).json()["state"] == "completed"


def test_a_wait_that_runs_out_answers_and_counts_as_one_request(api, web, task, monkeypatch):
    counted = []
    monkeypatch.setattr(throttling, "count_request", lambda caller, address: counted.append(caller))
    assert web.get(api.agent, f"/tasks/{task.pk}", wait=0.5).result(60).json()["state"] == "idle"
    assert len(counted) == 1


def test_a_long_poll_tells_nothing_to_a_token_that_is_revoked_meanwhile(cast, api, web, task):
    answer = web.get(api.agent, f"/tasks/{task.pk}", wait=300)
    web.until_waiting(1)
    tokens.revoke(THE_SERVER, cast.agent.user)
    run(task)
    detail(answer.result(60), 401)


def test_waiting_requests_hold_no_threads(api, web, task):
    before = threading.active_count()
    for _ in range(POLLS):
        web.get(api.agent, f"/tasks/{task.pk}", wait=300)
    web.until_waiting(POLLS)
    # The event loop keeps a few threads for short jobs.
    assert threading.active_count() - before < POLLS / 3


def test_waiting_requests_share_the_one_query_of_a_sweep(api, web, task, queries, checks):
    for _ in range(POLLS):
        web.get(api.agent, f"/tasks/{task.pk}", wait=300)
    web.until_waiting(POLLS)
    queries.clear()
    checks.clear()
    until(lambda: len(checks) >= 5)
    # One sweep may be under way.
    assert len(queries) <= len(checks) + 1


def test_an_announcement_ends_a_wait_before_the_next_sweep(api, web, task, no_sweeps, checks):
    answer = web.get(api.agent, f"/tasks/{task.pk}", wait=300)
    until(lambda: checks)
    run(task)

    async def announce():
        message = {"type": "changed", "topics": [["", "task"], ["", f"task.{task.pk}"]]}
        await get_channel_layer().group_send(GROUP, message)

    # Again and again, because the watcher may still be subscribing.
    until(lambda: web.run(announce()).result(60) or answer.done())
    assert answer.result().json()["waiting_for"] == "approval"


def test_a_client_that_leaves_gives_its_place_up(api, web, task):
    left = threading.Event()
    messages = [{"type": "http.request"}]

    async def receive():
        if messages:
            return messages.pop()
        await web.loop.run_in_executor(None, left.wait, 60)
        return {"type": "http.disconnect"}

    web.call(api.agent, "GET", f"/api/v1/tasks/{task.pk}?wait=300", receive)
    web.until_waiting(1)
    left.set()
    web.until_open("agent", 0)


def test_a_wait_that_follows_outlasts_a_continuation(web, api, cast):
    task = run(start(mailbox(), cast.agent))
    plain = web.get(api.agent, f"/tasks/{task.pk}", wait=60)
    following = web.get(api.agent, f"/tasks/{task.pk}", wait=60, follow="true")
    web.until_waiting(2)
    send(task, "a")
    run_all()
    assert plain.result(60).json()["continued_as"]
    send(task, None)
    run_all()
    assert following.result(60).json()["result"] == ["a"]


def test_the_next_task_of_a_chain_is_a_change_even_if_it_looks_the_same(api, cast):
    task = run(start(mailbox(), cast.agent))
    seen = api.agent.get(f"/tasks/{task.pk}").json()["version"]
    send(task, "a")
    run_all()
    assert api.agent.get(f"/tasks/{task.pk}", follow="true").json()["version"] != seen


def test_a_wait_that_follows_ends_when_a_later_task_asks(web, api, cast):
    desk = Desk()
    task = run(start(in_two_tasks(desk.pay, desk.pay), cast.agent))
    following = web.get(api.agent, f"/tasks/{task.pk}", wait=120, follow="true")
    web.until_waiting(1)
    decide(cast.reviewer, task)
    run_all()
    assert following.result(60).json()["continues"] == str(task.pk)
