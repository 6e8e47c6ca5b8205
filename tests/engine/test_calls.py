from contextlib import suppress
from datetime import timedelta

import pytest

from agentops import Permanent, Rejected, Retry, StepFailed, Transient, tool
from agentops.accounts.callers import THE_SERVER
from agentops.sdk import registry
from agentops.tasks import actions
from agentops.tasks.submit import submit
from tests.driving import (
    AT_ONCE,
    Desk,
    advance,
    begin,
    decide,
    nudge,
    pending,
    raising,
    run,
    run_through_timers,
    start,
    start_calling,
    usd,
)

pytestmark = pytest.mark.usefixtures("db")


def route(name, calls, *errors, **options):
    """Another way to pay."""
    fail = raising(*errors)

    def pay(to, amount):
        calls.append(name)
        fail()
        return name

    return tool(name=name, **{"category": "internal"} | options)(pay)


def test_fallbacks_are_tried_in_order_once_retries_have_run_out():
    calls = []
    third = route("third", calls)
    others = [route("second", calls, Permanent("shut"), fallback=[third]), route("fourth", calls)]
    desk = Desk(
        raising(*[Transient("busy")] * 3), category="internal", retry=AT_ONCE, fallback=others
    )
    task = run(start(desk.pay))
    assert (task.result, len(desk.paid), calls) == ("third", 3, ["second", "third"])
    assert task.degraded == ["third stood in for transfer, after Transient: busy"]
    assert task.steps.values("idempotency_key").distinct().count() == 3


def test_when_all_fail_the_error_names_the_first_and_the_last():
    other = route("other", [], Permanent("shut"))
    desk = Desk(raising(Permanent("busy")), category="internal", fallback=[other])
    assert run(start(desk.pay)).error == "transfer: Permanent: busy; then other: Permanent: shut"


def test_the_fallback_of_an_allowed_tool_waits_for_its_own_approval(cast):
    calls = []
    other = route("other", calls, category="external_action")
    desk = Desk(raising(Permanent()), category="internal", fallback=[other])
    task = run(start(desk.pay))
    assert (pending(task).tool, calls) == ("other", [])
    decide(cast.reviewer, task)
    assert (run(task).result, len(desk.paid)) == ("other", 1)


def test_a_rejected_call_is_not_made_by_another_route(cast):
    calls = []
    task = run(start(Desk(fallback=[route("other", calls)]).pay))
    decide(cast.reviewer, task, "reject", comment="no")
    assert (run(task).state, calls) == ("failed", [])


def test_a_tool_cannot_pass_its_own_error_off_as_a_rejection():
    desk = Desk(raising(Rejected("no")), effect="read", retry=Retry(attempts=1))

    def flow(run):
        try:
            desk.pay(run)
        except StepFailed as error:
            return type(error).__name__

    assert run(begin(flow)).result == "StepFailed"


def test_no_fallback_pays_again_after_a_timeout_whose_retry_is_refused():
    calls, errors = [], raising(TimeoutError(), Permanent())
    desk = Desk(errors, effect="idempotent", category="internal", fallback=[route("other", calls)])
    task = run_through_timers(start(desk.pay))
    assert (pending(task).kind, len(desk.paid), calls) == ("outcome", 2, [])


def test_a_fallback_added_by_a_deploy_does_not_reopen_a_call_that_was_got_round(cast):
    calls, reviewed = [], tool(name="reviewed")(lambda: "went on")
    Desk(raising(Permanent()), category="internal")

    def flow(run):
        with run.optional("pay"):
            registry.workflows["pay"](run)
        return reviewed()

    task = run(begin(flow))
    Desk(category="internal", fallback=[route("other", calls)])
    decide(cast.reviewer, task)
    assert (run(task).result, calls) == ("went on", [])


def test_each_caught_failure_is_listed_although_they_read_the_same():
    desk = Desk(raising(*[Permanent("closed")] * 3), category="internal")

    def flow(run):
        for payee in "abc":
            with suppress(StepFailed):
                desk.transfer(payee, usd(1))

    assert len(run(begin(flow)).degraded) == 3


@pytest.fixture
def weather():
    @tool(effect="read", last_good=timedelta(hours=6))
    def weather(city: str) -> int:
        if weather.is_down:
            raise Permanent("down")
        return 21

    weather.is_down = False
    run(start_calling(weather, city="Porto"))
    weather.is_down = True
    return weather


def test_the_last_good_result_stands_in_and_shows_its_age(weather):
    advance(2 * 3600)
    task = run(start_calling(weather, city="Porto"))
    assert task.result == 21
    assert "last good result was used, 2 h old" in task.degraded[0]


def test_using_a_last_good_result_does_not_make_it_younger(weather):
    advance(5 * 3600)
    assert run(start_calling(weather, city="Porto")).result == 21
    advance(2 * 3600)
    assert run(start_calling(weather, city="Porto")).state == "failed"


def test_a_last_good_result_is_for_the_same_arguments_and_metadata(weather):
    assert run(submit(THE_SERVER, "call_weather", {}, metadata={"user": 2})).state == "failed"
    assert run(start_calling(weather, city="Faro")).state == "failed"


def test_a_replay_keeps_the_last_good_result_that_it_got(cast, weather):
    desk = Desk()
    task = run(begin(lambda run: [weather("Porto"), desk.pay(run)]))
    advance(24 * 3600)
    assert nudge(task).waiting_for == "approval"
    decide(cast.reviewer, task)
    assert run(task).result == [21, "receipt-1"]


def test_a_read_with_an_unusable_result_falls_back_and_stays_degraded_when_cancelled():
    @tool(effect="read", fallback=[tool(name="spare", effect="read")(lambda: 1)])
    def weather() -> int:
        return None

    task = run_through_timers(begin(lambda run: [weather(), run.wait_for("never")]))
    actions.cancel(THE_SERVER, task.pk)
    assert "spare stood in for weather, after Unstorable" in run(task).degraded[0]


def test_a_last_good_result_is_not_for_another_timestamp():
    @tool(effect="read", last_good=3600)
    def rate(timestamp: str) -> str:
        if timestamp != "2019":
            raise Permanent
        return "the old rate"

    assert run(start_calling(rate, timestamp="2019")).state == "completed"
    assert run(begin(lambda run: rate("2026"))).state == "failed"
