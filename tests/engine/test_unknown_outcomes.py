import asyncio
import threading

import pytest
from django.core.exceptions import PermissionDenied, ValidationError
from django.db.models import Q

from agentops import tool
from agentops.exceptions import Conflict
from agentops.guards import kill_switch
from agentops.tasks import heartbeats
from agentops.tasks.models import Attempt, Task
from agentops.tasks.selectors import attempts_in_flight
from approvals.models import Approval
from audit.visibility import EVERYTHING
from tests.driving import (
    PAST_SETTLING,
    Desk,
    Pause,
    advance,
    decide,
    event_names,
    pending,
    raising,
    run,
    run_to_timeout,
    set_policy,
    start,
    start_calling,
)
from tests.waiting import until


@pytest.fixture
def desk(cast):
    return Desk(raising(ConnectionResetError("dropped")))


@pytest.fixture
def in_doubt(cast, desk):
    task = run(start(desk.pay, cast.maker))
    decide(cast.reviewer, task)
    return run(task)


@pytest.fixture
def asked(in_doubt):
    advance(PAST_SETTLING)
    return run(in_doubt)


def test_nobody_is_asked_while_the_request_may_still_land(desk, in_doubt):
    assert in_doubt.waiting_for == "outcome"
    assert not Approval.objects.filter(kind="outcome").exists()
    advance(PAST_SETTLING)
    run(in_doubt)
    assert pending(in_doubt).reasons == ["Attempt 1 ended with ConnectionResetError: dropped"]
    assert desk.paid == ["acme"]


def test_it_happened(cast, desk, asked):
    assert decide(cast.operator, asked, "happened", results=["TR-7"]).status == "answered"
    assert (run(asked).result, desk.paid) == ("TR-7", ["acme"])


@pytest.mark.parametrize("results", [[], [{"receipt": 7}]])
def test_the_result_must_be_one_that_the_tool_could_give(cast, asked, results):
    with pytest.raises(ValidationError, match="valid string"):
        decide(cast.operator, asked, "happened", results=results)
    assert pending(asked)


def test_it_did_not_happen_so_it_is_reviewed_again(cast, desk, asked):
    decide(cast.operator, asked, "did_not_happen")
    assert (run(asked).waiting_for, len(desk.paid)) == ("approval", 1)
    decide(cast.reviewer, asked)
    assert run(asked).result == "receipt-2"


@pytest.mark.parametrize("who", ["maker", "reviewer"])
def test_only_an_operator_who_is_no_maker_settles_it(cast, asked, who):
    with pytest.raises(PermissionDenied):
        decide(getattr(cast, who), asked, "did_not_happen")


@pytest.fixture
def slow(cast):
    """A call that has timed out, and that answers when the test lets it."""
    pause = Pause()
    desk = Desk(pause, timeout=0.5)
    task = run(start(desk.pay))
    decide(cast.reviewer, task)
    run_to_timeout(task)
    advance(PAST_SETTLING)

    def answer():
        pause.end()
        until(Attempt.objects.filter(late_outcome="succeeded").exists)

    yield desk, run(task), answer
    answer()


def test_a_late_success_is_evidence_for_the_operator(cast, slow):
    desk, task, answer = slow
    assert any("Timeout" in reason for reason in pending(task).reasons)
    answer()
    assert run(task).waiting_for == "outcome"
    with pytest.raises(Conflict, match="succeeded"):
        decide(cast.operator, task, "did_not_happen")
    decide(cast.operator, task, "happened")
    assert (run(task).result, desk.paid) == ("receipt-1", ["acme"])


def test_a_late_success_never_overwrites_a_checkpoint(cast, slow):
    _, task, answer = slow
    decide(cast.operator, task, "happened", results=["by hand"])
    run(task)
    answer()
    assert Task.objects.get().result == task.steps.get().output == "by hand"


def test_a_late_success_stops_a_repeat_that_was_already_approved(cast, slow):
    desk, task, answer = slow
    decide(cast.operator, task, "did_not_happen")
    run(task)
    decide(cast.reviewer, task)
    answer()
    assert (run(task).waiting_for, desk.paid) == ("outcome", ["acme"])


def test_a_tool_that_outlives_its_timeout_counts_as_in_flight_while_its_worker_lives(
    cast, client, slow
):
    _, task, answer = slow
    assert attempts_in_flight(EVERYTHING) == []
    heartbeats.beat("worker")
    assert [attempt.abandoned for attempt in kill_switch.trip(cast.operator, "drill")] == [True]
    client.force_login(cast.operator.user)
    assert "is still running" in client.get(f"/approvals/{pending(task).pk}/").text
    answer()
    assert attempts_in_flight(EVERYTHING) == []


def test_an_async_tool_is_cancelled_at_its_deadline(db):
    ended = threading.Event()

    @tool(category="internal", timeout=0.5)
    async def hang():
        try:
            await asyncio.Event().wait()
        finally:
            ended.set()

    assert run_to_timeout(start_calling(hang)).waiting_for == "outcome"
    assert ended.wait(60)
    until(Attempt.objects.filter(Q(abandoned=False) | Q(late_outcome="in_doubt")).exists)


def test_a_denied_retry_of_a_step_in_doubt_is_recorded_as_unknown(db):
    desk = Desk(raising(TimeoutError()), effect="idempotent", category="internal")
    task = run(start(desk.pay))
    set_policy("rules: [{name: no, match: {tool: transfer}, then: deny}]")
    advance(2)
    assert run(task).waiting_for == "outcome"
    assert task.steps.get().status == "unknown"
    assert "step.unknown" in event_names(task)
