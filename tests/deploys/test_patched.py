"""`run.patched` lets old and new tasks share one function."""

import pytest

from agentops.accounts.callers import THE_SERVER
from agentops.guards import kill_switch
from agentops.sdk.errors import DefinitionError
from tests.deploys.fleet import deploy
from tests.driving import Shop, decide, fresh, nudge, run, start


@pytest.fixture
def shop(db):
    return Shop()


def test_a_task_that_is_past_the_point_keeps_the_old_way_and_a_new_one_does_not(shop, desk, cast):
    old = run(start(deploy(lambda run: desk.pay(run, "acme"))))

    def changed(run):
        if is_new := run.patched("insure"):
            shop.buy("insurance")
        desk.pay(run, "acme")
        return is_new

    new = run(start(deploy(changed)))
    for task in (old, new):
        decide(cast.reviewer, task)
    assert run(old).result is False
    assert run(new).result is True
    assert shop.log == ["insurance"]


def test_an_old_task_that_has_yet_to_reach_the_point_takes_the_new_way(desk, cast):
    task = run(start(deploy(lambda run: desk.pay(run, "acme"))))
    deploy(lambda run: [desk.pay(run, "acme"), run.patched("later")][1])
    decide(cast.reviewer, task)
    assert run(task).result is True


def test_a_task_gets_one_answer_for_a_name_even_in_a_loop(desk, cast):
    task = run(start(deploy(lambda run: desk.pay(run, "a"))))
    deploy(lambda run: [(run.patched("each"), desk.pay(run, to))[0] for to in "ab"])
    for _ in "ab":
        decide(cast.reviewer, task)
        run(task)
    assert fresh(task).result == [False, False]


def test_the_call_can_be_deleted_once_only_new_tasks_are_open(desk, cast):
    task = run(start(deploy(lambda run: run.patched("x") and desk.pay(run, "acme"))))
    deploy(lambda run: desk.pay(run, "acme"))
    assert nudge(task).waiting_for == "approval"
    decide(cast.reviewer, task)
    assert run(task).result == "receipt-1"


def test_a_name_is_required(db):
    def flow(run):
        with pytest.raises(DefinitionError):
            run.patched("")
        return "refused"

    assert run(start(deploy(flow))).result == "refused"


def test_an_old_worker_does_not_take_the_old_way_after_a_new_one_has_chosen(shop):
    def new(run):
        return [run.patched("insure") and shop.buy("insurance"), shop.buy("a")]

    kill_switch.trip(THE_SERVER, "Stops it before its first call is stored")
    task = run(start(deploy(new)))
    kill_switch.release(THE_SERVER.actor, "Go on")
    deploy(lambda run: shop.buy("a"))
    assert (nudge(task).waiting_for, shop.log) == ("code", [])
    deploy(new)
    assert (nudge(task).state, shop.log) == ("completed", ["insurance", "a"])
