"""What keeps the holders of tokens from slowing a trip of the kill switch."""

import asyncio
import threading
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

import pytest
from django.db import connection, transaction
from django.test import Client

from agentops.api import scheduler
from agentops.api import tasks as task_routes
from agentops.guards import admission_lock, kill_switch
from agentops.site import asgi, caller_cache, request_body
from agentops.tasks import sent_events
from agentops.tasks.models import lock_task
from tests.api.conftest import detail
from tests.api_client import Api
from tests.driving import Desk, Pause, in_thread, set_policy, start, until_blocked
from tests.waiting import until

TRIP = "/api/v1/kill-switch/trip", {"reason": "Runaway"}
LIST_TOOLS = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}


@pytest.fixture
def task(cast):
    return start(Desk().pay, cast.agent)


@pytest.fixture
def stuck(monkeypatch):
    """Each submission stops in its view until `go_on` is set. `inside` lists those that came."""
    stuck, submit = SimpleNamespace(inside=[], go_on=threading.Event()), task_routes.submit

    def submit_later(*args, **kwargs):
        stuck.inside.append(threading.current_thread())
        stuck.go_on.wait(60)
        return submit(*args, **kwargs)

    Desk()
    monkeypatch.setattr(task_routes, "submit", submit_later)
    yield stuck
    stuck.go_on.set()


def submit_many(web, who, count, **fields):
    return [web.post(who, "/api/v1/tasks", {"workflow": "pay"} | fields) for _ in range(count)]


@contextmanager
def every_connection_taken():
    connection.close()
    with ExitStack() as taken:
        for _ in range(connection.pool.max_size):
            taken.enter_context(connection.pool.connection())
        yield


async def never_sent():
    await asyncio.Future()
    yield b""


def test_a_users_requests_run_a_few_at_a_time_and_leave_room_for_others(api, web, stuck):
    answers = submit_many(web, api.agent, 12)
    web.until_open("agent", 12)
    assert web.get(api.operator, "/tasks").result(60).status_code == 200
    until(lambda: len(stuck.inside) >= scheduler.MAX_RUNNING_FOR_A_USER)
    assert len(stuck.inside) == scheduler.MAX_RUNNING_FOR_A_USER
    stuck.go_on.set()
    assert [each.result(60).status_code for each in answers] == [201] * 12


def test_a_trip_does_not_wait_for_a_permit(api, web, stuck):
    answers = submit_many(web, api.agent, 5) + submit_many(web, api.maker, 5)
    until(lambda: len(stuck.inside) >= scheduler.MAX_RUNNING)
    assert web.post(api.maker, *TRIP).result(30).json()["halted"]
    assert len(stuck.inside) == scheduler.MAX_RUNNING
    stuck.go_on.set()
    assert [each.result(60).status_code for each in answers] == [201] * 10


def test_large_bodies_run_one_at_a_time(api, web, stuck):
    large = {"metadata": {"text": "x" * 40_000}}
    answers = submit_many(web, api.agent, 2, **large) + submit_many(web, api.maker, 2, **large)
    web.until_open("maker", 2)
    until(lambda: stuck.inside)
    assert web.get(api.agent, "/tasks").result(60).status_code == 200
    assert len(stuck.inside) == 1
    stuck.go_on.set()
    assert [each.result(60).status_code for each in answers] == [201] * 4


def test_a_request_that_never_gets_a_permit_is_refused(api, web, stuck, monkeypatch):
    answers = submit_many(web, api.agent, scheduler.MAX_RUNNING_FOR_A_USER)
    until(lambda: len(stuck.inside) == len(answers))
    monkeypatch.setattr(scheduler, "MAX_QUEUE_SECONDS", 0.01)
    assert "too busy" in detail(web.get(api.agent, "/tasks").result(60), 503)
    stuck.go_on.set()
    web.until_open("agent", 0)


def test_a_trip_by_api_has_its_own_connection(api, web):
    with every_connection_taken():
        assert web.post(api.operator, *TRIP).result(60).json()["halted"]


def test_a_trip_from_the_console_has_its_own_connection(cast, web):
    page, secret = Client(), "s" * 32
    page.force_login(cast.operator.user)
    cookies = f"agentops_session={page.session.session_key}; agentops_csrf={secret}"
    browser = SimpleNamespace(headers={"Cookie": cookies, "X-CSRFToken": secret})
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    with every_connection_taken():
        web.post(browser, "/controls/trip/", "reason=Runaway", **form).result(60)
    assert kill_switch.current().by == "operator"


def test_no_request_starts_while_a_trip_runs(api, web, stuck, monkeypatch):
    monkeypatch.setattr(scheduler, "MAX_WAIT_FOR_TRIP_SECONDS", 60)
    stuck.go_on.set()
    submit_many(web, api.agent, 1)[0].result(60)
    with transaction.atomic():
        admission_lock.acquire()
        web.post(api.operator, *TRIP)
        until_blocked()
        (answer,) = submit_many(web, api.agent, 1)
        web.until_open("agent", 1)
        assert web.run(web.http.get("/healthz")).result(60).status_code == 200
        assert len(stuck.inside) == 1
    assert answer.result(60).status_code == 201


def test_an_agent_that_asks_for_a_trip_waits_with_its_other_requests(api, web, stuck):
    submit_many(web, api.agent, scheduler.MAX_RUNNING_FOR_A_USER)
    until(lambda: len(stuck.inside) == scheduler.MAX_RUNNING_FOR_A_USER)
    answer = web.post(api.agent, *TRIP)
    web.until_open("agent", scheduler.MAX_RUNNING_FOR_A_USER + 1)
    stuck.go_on.set()
    detail(answer.result(60), 403)
    web.until_open("agent", 0)


@pytest.fixture
def full(api, web, task, monkeypatch):
    """The user `maker` has as many requests open as it may, and one claimed call."""
    monkeypatch.setattr(asgi, "MAX_OPEN_REQUESTS", 2)
    set_policy("tools: {ping: {category: internal}}")
    for _ in range(2):
        web.get(api.maker, f"/tasks/{task.pk}", wait=300)
    web.until_waiting(2)
    return api.maker.post("/calls", {"tool": "ping", "claimant": "me"}).json()


@pytest.mark.parametrize("path", ["/api/v1/tasks", "/mcp"])
def test_a_users_open_requests_are_bounded(api, web, full, path):
    refused = web.post(api.maker, path, LIST_TOOLS).result(60)
    assert "2 requests open at once" in detail(refused, 429)
    assert refused.headers["Retry-After"] == "5"
    assert web.post(api.agent, "/mcp", LIST_TOOLS).result(60).status_code == 200


def test_a_trip_and_a_report_pass_the_bound_on_open_requests(api, web, full):
    reported = web.post(api.maker, f"/api/v1/calls/{full['id']}/report", {}).result(60)
    assert reported.json()["status"] == "succeeded"
    assert web.post(api.maker, *TRIP).result(60).json()["halted"]


@pytest.mark.parametrize("path", ["/api/v1/tasks", "/mcp", TRIP[0]])
def test_without_a_valid_token_the_body_is_never_read(web, path):
    detail(web.post(Api("wrong"), path, never_sent()).result(30), 401)


def test_slow_uploads_hold_no_permit(api, web):
    for _ in range(scheduler.MAX_RUNNING + 1):
        web.post(api.agent, "/api/v1/tasks", never_sent())
    web.until_open("agent", scheduler.MAX_RUNNING + 1)
    assert web.get(api.agent, "/tasks").result(60).status_code == 200


def test_an_upload_that_stalls_is_ended(api, web, monkeypatch):
    monkeypatch.setattr(request_body, "MAX_UPLOAD_SECONDS", 0.05)
    assert "has to arrive" in detail(web.post(api.agent, "/mcp", never_sent()).result(60), 408)


def test_slow_readers_hold_no_permit_and_no_connection(api, web):
    answering, count = [], connection.pool.max_size + 1

    async def read_nothing(message):
        answering.append(message["status"])
        await asyncio.Future()

    for _ in range(count):
        web.call(api.agent, "GET", "/api/v1/tasks", request_body.receiver_of(b""), read_nothing)
    until(lambda: len(answering) == count)
    assert answering == [200] * count


def test_an_events_payload_is_checked_before_its_task_is_locked(cast, task, monkeypatch):
    pause = Pause()
    monkeypatch.setattr(sent_events, "to_storable", lambda name, value: pause())
    sending = in_thread(sent_events.send, cast.agent, task.pk, "paid", {})
    pause.reached.wait(60)
    try:
        assert in_thread(transaction.atomic(lock_task), task.pk).result(20) == task
    finally:
        pause.end()
    sending.result(60)


def test_a_trip_does_not_wait_for_the_look_up_of_a_bad_token(api, web, monkeypatch):
    find, inside, go_on = caller_cache.by_token._find, threading.Event(), threading.Event()

    def slow_for_the_bad_one(credential):
        if credential == "Bearer revoked":
            inside.set()
            go_on.wait(120)
        return find(credential)

    monkeypatch.setattr(caller_cache.by_token, "_find", slow_for_the_bad_one)
    refused = web.post(SimpleNamespace(headers={"Authorization": "Bearer revoked"}), *TRIP)
    assert inside.wait(60)
    try:
        assert web.post(api.operator, *TRIP).result(60).json()["halted"]
    finally:
        go_on.set()
        refused.result(30)
