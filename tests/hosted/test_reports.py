"""Whatever a hosted function returns or raises, the client makes a report that says no more."""

import asyncio
import sys
from datetime import timedelta
from types import SimpleNamespace

import pytest
from agentops_gate import NotDone, RateLimited
from agentops_gate.hosted_functions import report_of_error, report_of_result
from agentops_gate.hosting import Host

CALL = SimpleNamespace(function="refund")


@pytest.mark.parametrize(
    ("given", "seconds"),
    [("7", 7), (timedelta(minutes=1), 60), ("Wed, 21 Oct", 0), (float("inf"), 0), (None, 0)],
)
def test_any_retry_after_is_reported(given, seconds):
    assert report_of_error(CALL, RateLimited(retry_after=given))["retry_after"] == seconds


@pytest.mark.parametrize("value", [(n for n in [1]), object(), float("nan"), ["x"] * 300_000])
def test_a_result_that_cannot_be_sent_is_lost_and_not_undone(value):
    assert report_of_result(CALL, value)["failure"] == "lost_result"


def test_the_refusal_of_an_inner_call_does_not_speak_for_this_one():
    error = NotDone()
    error.is_reported = True
    assert report_of_error(CALL, error)["failure"] == "other"


def test_an_exit_in_an_async_function_ends_only_its_call():
    async def leave():
        sys.exit(1)

    with pytest.raises(SystemExit):
        Host().run(leave, {})
    assert Host().run(asyncio.sleep, {"delay": 0, "result": "alive"}) == "alive"
