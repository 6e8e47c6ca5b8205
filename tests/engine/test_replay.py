import asyncio
import math
from datetime import datetime
from decimal import Decimal
from typing import Annotated, Any
from zoneinfo import ZoneInfo

import pytest
from django.db import connection
from pydantic import AfterValidator

from agentops import InvalidArguments, Permanent, Retry, StepFailed, current_step, tool, workflow
from agentops.accounts.callers import THE_SERVER
from agentops.engine.worker import run_task
from agentops.tasks.queue import celery_app
from agentops.tasks.submit import submit
from tests.driving import (
    Desk,
    Pause,
    advance,
    decide,
    event_names,
    fresh,
    in_thread,
    run,
    start,
    start_calling,
)

pytestmark = pytest.mark.usefixtures("db")


def test_a_task_runs_its_steps_and_records_each():
    @tool(effect="read")
    def add(a: int, b: int = 10) -> int:
        return a + b

    @workflow
    def twice(run, a: int) -> int:
        return add(add(a), b=1)

    task = run(start(twice, a="5"))
    assert (task.state, task.result, task.input) == ("completed", 16, {"a": 5})
    first, second = task.steps.order_by("position")
    assert (first.input, first.output, first.tries) == ({"a": 5, "b": 10}, 15, 1)
    assert first.duration.total_seconds() > 0
    assert first.idempotency_key != second.idempotency_key
    attempt = ["attempt.started", "attempt.succeeded"]
    assert event_names(task) == ["task.submitted", "task.started", *attempt * 2, "task.completed"]


def test_a_workflow_with_no_calls_completes():
    assert run(start(workflow(name="plain")(lambda run: 7))).result == 7


def test_a_tool_may_be_async_and_sees_its_step():
    @tool(effect="read")
    async def look_around() -> list:
        await asyncio.sleep(0)
        step = current_step()
        return [step.attempt, step.metadata, step.idempotency_key, step.deadline]

    workflow(name="flow")(lambda run: look_around())
    task = run(submit(THE_SERVER, "flow", {}, metadata={"ticket": 7}))
    step = task.steps.get()
    assert task.result[:3] == [1, {"ticket": 7}, step.idempotency_key]
    assert datetime.fromisoformat(task.result[3]) == step.attempts.get().deadline


def test_one_wake_up_delivered_five_times_runs_each_step_once():
    desk = Desk(category="internal")
    task = start(desk.pay)
    for delivery in [in_thread(run_task, task.pk) for _ in range(5)]:
        delivery.result()
    assert (run(task).state, desk.paid) == ("completed", ["acme"])


def test_no_connection_is_held_while_a_tool_runs(cast):
    pause = Pause()
    task = run(start(Desk(then=pause).pay))
    decide(cast.reviewer, task)
    worker = pause.holding(task)
    connection.close()
    pool = connection.pool.get_stats()
    pause.end()
    worker.result()
    assert pool["pool_size"] == pool["pool_available"]


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (str, "a\x00b"),
        (str, "\ud800"),
        (float, math.nan),
        (int, 2**70),
        (Decimal, Decimal("10.10")),
        (datetime, datetime(2026, 3, 29, 2, 30, tzinfo=ZoneInfo("Asia/Kathmandu"))),
        (Any, {"z": (1, Decimal("10.10")), "a": {3}}),
    ],
    ids=ascii,
)
def test_a_result_is_the_same_with_and_without_a_restart(cast, annotation, value):
    calls, seen = [], []
    desk = Desk()

    @tool(category="internal")
    def produce() -> annotation:
        calls.append(1)
        return value

    @workflow
    def flow(run):
        seen.append(repr(result := produce()))
        desk.pay(run)
        return result

    task = run(start(flow))
    decide(cast.reviewer, task)
    assert (run(task).state, calls) == ("completed", [1])
    assert seen[0] == seen[1]


@pytest.mark.parametrize(
    ("make", "cause"), [(object, "type object"), (lambda: "x" * 2**20, "1,048,578 bytes")]
)
def test_an_effect_whose_result_cannot_be_stored_is_done_and_not_repeated(make, cause):
    calls = []

    @tool(category="internal")
    def produce():
        calls.append(1)
        return make()

    task = run(start_calling(produce))
    assert (task.state, task.steps.get().status, calls) == ("failed", "succeeded", [1])
    assert "produce ran" in task.error
    assert cause in task.error


def test_a_failed_step_can_be_caught_or_be_optional():
    @tool(effect="read")
    def broken():
        raise Permanent("no such\x00record")

    @workflow
    def flow(run):
        with run.optional("look it up"):
            broken()
        try:
            broken()
        except StepFailed as error:
            return [error.tool, error.kind]

    task = run(start(flow))
    assert (task.state, task.result) == ("completed", ["broken", "Permanent"])
    failure = "broken: Permanent: no such\\x00record"
    assert task.degraded == [f"look it up: {failure}", f"Went on without {failure}"]


@pytest.mark.parametrize("error", [KeyError("oops"), SystemExit(3)])
def test_a_crash_before_any_effect_fails_the_task(error):
    @workflow
    def flow(run):
        raise error

    task = run(start(flow))
    assert task.state == "failed"
    assert task.error.startswith(type(error).__name__)


def test_a_tool_cannot_call_a_tool():
    desk = Desk(category="internal")

    @tool(effect="read", retry=Retry(attempts=1))
    def sneak():
        desk.transfer("acme", {"amount": "1", "currency": "USD"})

    assert "only a workflow" in run(start_calling(sneak)).error
    assert desk.paid == []


def test_the_time_is_a_checkpoint(cast):
    desk, seen = Desk(), []

    @workflow
    def flow(run):
        seen.append(run.now())
        desk.pay(run)

    task = run(start(flow))
    advance(3600)
    decide(cast.reviewer, task)
    assert run(task).state == "completed"
    assert seen[0] == seen[1]


def test_a_task_past_its_time_slice_goes_back_to_the_queue():
    desk = Desk(category="internal", loop_allowed=True)
    task = start(workflow(name="thrice")(lambda run: [desk.pay(run) for _ in range(3)]))
    for done in (1, 2):
        run_task(task.pk, time_slice=0)
        task = fresh(task)
        assert (task.state, task.lease_expires_at, len(desk.paid)) == ("ready", None, done)
        assert task.wake_at
    assert run(task).result == ["receipt-1", "receipt-2", "receipt-3"]


def test_a_replay_refuses_bad_arguments_as_the_first_run_did(cast):
    desk = Desk()
    find = tool(name="find", effect="read")(lambda order: order)

    @workflow
    def flow(run):
        try:
            find()
        except InvalidArguments:
            find("fallback")
        return desk.pay(run)

    task = run(start(flow))
    decide(cast.reviewer, task)
    assert run(task).state == "completed"


def test_a_replay_does_not_validate_a_finished_call_again(cast):
    desk, not_yet_past = Desk(), ["noon"]

    def in_the_future(moment):
        assert moment in not_yet_past
        return moment

    @tool(effect="read")
    def hold(until: Annotated[str, AfterValidator(in_the_future)]): ...

    task = run(start(workflow(name="flow")(lambda run: [hold("noon"), desk.pay(run)])))
    not_yet_past.clear()
    decide(cast.reviewer, task)
    assert run(task).state == "completed"


def test_a_new_thread_does_not_look_for_a_result_backend_again():
    assert celery_app.backend is in_thread(lambda: celery_app.backend).result(60)
