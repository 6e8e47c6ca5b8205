import asyncio
import sys
import threading

import pytest

from agentops import Permanent, RateLimited, Retry, Transient, current_step, tool
from agentops.engine import async_tools
from agentops.tasks.models import Attempt
from audit.now import now
from tests.driving import begin, in_thread, run, run_through_timers, start_calling
from tests.waiting import until

pytestmark = pytest.mark.usefixtures("db")


async def refuse(error):
    raise error


def effect(fn, **options):
    return tool(category="internal", **options)(fn)


def test_calls_can_share_an_object_that_is_tied_to_a_loop():
    shared = []

    @effect
    async def open_it() -> None:
        shared.append(asyncio.get_running_loop().create_future())

    @effect
    async def use_it() -> str:
        asyncio.get_running_loop().call_soon(shared[0].set_result, "shared")
        return await shared[0]

    assert run(begin(lambda run: [open_it(), use_it()])).result == [None, "shared"]


def test_each_call_sees_its_own_step():
    @tool(effect="read")
    async def position(name: str) -> int:
        return await asyncio.to_thread(lambda: current_step().position)

    assert run(begin(lambda run: [position("a"), position("b")])).result == [1, 2]


def test_many_calls_can_wait_in_threads_at_once():
    everyone = threading.Barrier(40, timeout=60)

    @tool(effect="read")
    async def meet() -> int:
        return len(await asyncio.gather(*(asyncio.to_thread(everyone.wait) for _ in range(40))))

    assert run(start_calling(meet)).result == 40


def test_a_task_that_exits_does_not_stop_the_loop():
    async def leave():
        sys.exit(3)

    @tool(effect="read", retry=Retry(attempts=2, delay=0))
    async def exit_at_first() -> str:
        if current_step().attempt == 1:
            await asyncio.create_task(leave())
        return "still running"

    assert run(start_calling(exit_at_first)).result == "still running"


def test_a_call_that_never_began_on_a_blocked_loop_leaves_no_doubt():
    called, is_blocked, go_on = [], threading.Event(), threading.Event()

    async def block():
        is_blocked.set()
        go_on.wait(60)

    async def pay() -> None:
        called.append("paid")

    blocker = in_thread(async_tools.run, block, float("inf"))
    assert is_blocked.wait(60)
    task = run(start_calling(effect(pay, timeout=0.05)))
    go_on.set()
    blocker.result()
    async_tools.run(lambda: asyncio.sleep(0), float("inf"))
    assert task.waiting_for == "timer"
    assert called == []


def test_an_error_in_a_task_group_is_named_and_chooses_the_wait():
    @tool(effect="read")
    async def fetch() -> None:
        async with asyncio.TaskGroup() as group:
            group.create_task(refuse(Transient("busy")))
            group.create_task(refuse(RateLimited("slow down", retry_after=90)))

    step = run(start_calling(fetch)).steps.get()
    assert "Transient: busy; RateLimited: slow down" in step.error
    assert step.faults == ["rate_limit"]
    assert (step.due_at - now()).total_seconds() == pytest.approx(90, abs=2)


def test_nested_groups_of_a_plain_tool_are_classified_too():
    @tool(effect="read")
    def fetch() -> None:
        raise ExceptionGroup("outer", [ExceptionGroup("inner", [Permanent("no such page")])])

    task = run(start_calling(fetch))
    assert "Permanent: no such page" in task.error
    assert Attempt.objects.count() == 1


async def in_a_group(*work):
    async with asyncio.TaskGroup() as group:
        for each in work:
            group.create_task(each)


@pytest.mark.parametrize("together", [in_a_group, asyncio.gather])
def test_a_refusal_beside_other_work_does_not_say_that_nothing_happened(together):
    paid = []

    async def pay():
        paid.append("acme")

    @effect
    async def pay_and_tell() -> None:
        await together(pay(), refuse(Transient("the mail is down")))

    task = run_through_timers(start_calling(pay_and_tell))
    assert paid == ["acme"]
    assert task.waiting_for == "outcome"
    assert "the mail is down" in task.steps.get().error


def test_work_that_gather_leaves_running_ends_with_the_attempt():
    is_cancelled = threading.Event()

    async def pay_later():
        try:
            await asyncio.Event().wait()
        finally:
            is_cancelled.set()

    @effect
    async def pay_and_tell() -> None:
        await asyncio.gather(pay_later(), refuse(ValueError("no address")))

    run(start_calling(pay_and_tell))
    assert is_cancelled.wait(60)


@pytest.mark.parametrize(
    "body",
    [
        lambda: asyncio.wait_for(refuse(Permanent("no")), 60),
        lambda: asyncio.gather(refuse(Permanent("no")), refuse(Permanent("no either"))),
    ],
    ids=["one task", "all of them refuse"],
)
def test_a_refusal_with_no_other_work_beside_it_is_believed(body):
    @effect
    async def pay() -> None:
        await asyncio.create_task(asyncio.sleep(0))
        await body()

    assert run(start_calling(pay)).state == "failed"


def test_a_refusal_while_a_subtask_runs_cancels_it_and_leaves_doubt():
    started = []

    @effect
    async def pay_and_tell() -> None:
        started.append(asyncio.create_task(asyncio.Event().wait()))
        await refuse(Transient("the mail is down"))

    assert run_through_timers(start_calling(pay_and_tell)).waiting_for == "outcome"
    until(started[0].cancelled)
