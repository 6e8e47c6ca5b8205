import pytest
from django.core.exceptions import PermissionDenied, ValidationError

from agentops import Permanent, Transient
from agentops.accounts.callers import THE_SERVER
from agentops.tasks import actions
from tests.driving import AT_ONCE, Desk, Shop, begin, decide, pending, raising, run, summaries


@pytest.fixture
def shop(cast):
    return Shop()


@pytest.fixture
def desk(cast):
    return Desk(raising(*[Transient("busy")] * 3), category="internal", retry=AT_ONCE)


@pytest.fixture
def stuck(cast, shop, desk):
    def flow(run):
        shop.buy("pen")
        with run.escalating():
            return desk.pay(run)

    return run(begin(flow, cast.maker))


def test_a_step_with_nothing_left_to_try_goes_to_an_operator_with_its_context(stuck):
    request = pending(stuck)
    assert (stuck.waiting_for, request.kind, request.tool) == ("person", "escalation", "transfer")
    assert request.subject["args"]["to"] == "acme"
    assert request.reasons == [f"transfer: Attempt {n} ended with Transient: busy" for n in "123"]


@pytest.mark.parametrize("who", ["maker", "reviewer"])
def test_only_an_operator_who_is_no_maker_decides(cast, stuck, who):
    with pytest.raises(PermissionDenied):
        decide(getattr(cast, who), stuck, "retry")


def test_retry(cast, stuck):
    decide(cast.operator, stuck, "retry")
    assert (run(stuck).result, run(stuck).degraded) == ("receipt-4", [])


def test_retries_by_an_operator_are_no_loop_and_are_each_reviewed(cast):
    desk = Desk(raising(*[Permanent()] * 3))

    def flow(run):
        with run.escalating():
            return desk.pay(run)

    task = run(begin(flow))
    for _ in range(3):
        decide(cast.reviewer, task)
        decide(cast.operator, run(task), "retry")
        assert run(task).waiting_for == "approval"
    decide(cast.reviewer, task)
    assert run(task).result == "receipt-4"


def test_supply(cast, desk, stuck):
    with pytest.raises(ValidationError, match="valid string"):
        decide(cast.operator, stuck, "supply", results=[7])
    decide(cast.operator, stuck, "supply", results=["by phone"])
    task = run(stuck)
    assert (task.result, len(desk.paid)) == ("by phone", 3)
    assert "operator supplied the result" in task.degraded[0]


def test_a_supplied_effect_is_reported_although_a_cancel_overtakes_it(cast, stuck):
    decide(cast.operator, stuck, "supply", results=["by phone"])
    actions.cancel(THE_SERVER, stuck.pk)
    assert summaries(run(stuck), "done") == ["Pay 90 USD to acme"]


@pytest.mark.parametrize(
    ("choice", "state", "log"),
    [("roll_back", "rolled_back", ["pen", "-pen"]), ("fail", "failed", ["pen"])],
)
def test_ending_the_task(cast, shop, stuck, choice, state, log):
    decide(cast.operator, stuck, choice)
    task = run(stuck)
    assert (task.state, shop.log) == (state, log)
    assert task.error.startswith("transfer: Transient: busy. operator chose to")


def test_a_rejection_is_not_escalated(cast):
    desk = Desk()

    def flow(run):
        with run.escalating():
            desk.pay(run)

    task = run(begin(flow))
    decide(cast.reviewer, task, "reject", comment="no")
    assert run(task).state == "failed"


def test_of_optional_and_escalating_the_inner_block_decides(shop):
    def flow(run):
        with run.escalating(), run.optional("skipped"):
            shop.buy("unsold")
        with run.optional("escalated"), run.escalating():
            shop.buy("unsold")

    assert pending(run(begin(flow))).subject["step"] == 3
