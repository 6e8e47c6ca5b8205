import pytest

from agentops import NotDone, Permanent, Transient, tool
from agentops.engine.due_tasks import send_due
from agentops.engine.worker import run_task
from agentops.guards import kill_switch
from approvals.models import Approval
from tests.driving import (
    AT_ONCE,
    PAST_THE_LEASE,
    Pause,
    Shop,
    advance,
    begin,
    decide,
    fresh,
    pending,
    raising,
    run,
    run_through_timers,
    start,
    summaries,
)

pytestmark = pytest.mark.usefixtures("db")


def test_effects_are_undone_in_reverse_each_under_its_own_key():
    shop = Shop()
    task = run(start(shop.shop, items="a b c unsold"))
    assert (task.state, shop.log) == ("rolled_back", ["a", "b", "c", "-c", "-b", "-a"])
    assert len(set(shop.keys)) == 6
    assert task.error == "buy: Permanent: not for sale"
    assert summaries(task, "undone") == ["Buy a", "Buy b", "Buy c"]
    assert summaries(task, "done") == []
    assert task.report["not_done"][0]["why"] == "Permanent: not for sale"


def test_a_task_with_no_effects_has_nothing_to_roll_back():
    assert run(start(Shop().shop, items="unsold")).state == "failed"


def test_it_resumes_at_every_boundary():
    shop = Shop()
    task, states = start(shop.shop, items="a b unsold"), []
    while not (task := fresh(task)).is_final:
        states.append(task.state)
        run_task(task.pk, time_slice=0)
    assert (task.state, shop.log) == ("rolled_back", ["a", "b", "-b", "-a"])
    assert "rolling_back" in states


def test_nothing_before_a_commit_is_undone():
    shop = Shop()
    task = run(start(shop.shop, items="a commit b unsold"))
    assert (task.state, shop.log) == ("failed", ["a", "b", "-b"])
    assert [each["note"] for each in task.report["done"]] == ["It came before a commit."]


def test_what_cannot_be_undone_is_listed_and_the_rest_is_undone():
    shop, shout = Shop(), tool(name="shout", category="internal")(lambda: None)
    task = run(begin(lambda run: [shop.buy("a"), shout(), shop.buy("unsold")]))
    assert (task.state, shop.log) == ("failed", ["a", "-a"])
    assert [each["note"] for each in task.report["done"]] == ["shout has no compensation."]
    assert "undo it by hand" in task.report["next"][-1]


def test_approving_a_call_covers_its_compensation_and_a_rejection_rolls_back(cast):
    shop = Shop(category="external_action")
    task = run(start(shop.shop, items="a b"))
    decide(cast.reviewer, task)
    decide(cast.reviewer, run(task), "reject", comment="enough")
    assert (run(task).state, shop.log, Approval.objects.count()) == ("rolled_back", ["a", "-a"], 2)


def test_the_kill_switch_holds_a_compensation(cast):
    shop = Shop(on_undo=lambda item: item == "b" and kill_switch.trip(cast.operator, "wait"))
    task = run(start(shop.shop, items="a b unsold"))
    assert (task.waiting_for, shop.log) == ("kill_switch", ["a", "b", "-b"])
    kill_switch.release(cast.operator.actor, "go on")
    send_due()
    assert (run(task).state, shop.log[-1]) == ("rolled_back", "-a")


@pytest.fixture
def shop():
    return Shop(on_undo=raising(*[Transient("busy")] * 3), retry=AT_ONCE)


@pytest.fixture
def stuck(cast, shop):
    return run(start(shop.shop, items="a b unsold"))


def test_a_compensation_that_fails_is_retried_and_then_goes_to_a_person(shop, stuck):
    assert (stuck.state, stuck.waiting_for, shop.log) == ("waiting", "person", ["a", "b"])
    request = pending(stuck)
    assert (request.kind, request.summary, len(request.reasons)) == ("escalation", "Undo: Buy b", 3)


@pytest.mark.parametrize(
    ("choice", "state", "undone", "left"),
    [
        ("retry", "rolled_back", ["-b", "-a"], []),
        ("supply", "rolled_back", ["-a"], []),
        ("roll_back", "failed", ["-a"], ["Buy b"]),
        ("fail", "failed", [], ["Buy a", "Buy b"]),
    ],
)
def test_it_is_rolled_back_only_if_all_was_undone(cast, shop, stuck, choice, state, undone, left):
    decide(cast.operator, stuck, choice)
    assert (run(stuck).state, shop.log[2:], summaries(stuck, "done")) == (state, undone, left)


@pytest.fixture
def interrupted():
    """A rollback whose worker dies in the compensation of b."""
    pause, dead = Pause(), []

    def interrupt(shop):
        task = start(shop.shop, items="a b unsold")
        run_task(task.pk)
        dead.append(pause.holding(task))
        assert fresh(task).state == "rolling_back"
        advance(PAST_THE_LEASE)
        return run(task)

    yield pause, interrupt
    pause.end()
    dead[0].result()


def test_an_interrupted_idempotent_compensation_is_repeated_under_its_key(interrupted):
    pause, interrupt = interrupted
    shop = Shop(on_undo=lambda _: pause(), effect="idempotent")
    task = run_through_timers(interrupt(shop))
    assert (task.state, shop.log) == ("rolled_back", ["a", "b", "-b", "-a"])
    assert task.steps.get(position=4).tries == 2


def test_an_interrupted_once_compensation_is_not_repeated(cast, interrupted):
    pause, interrupt = interrupted
    shop = Shop(on_undo=lambda _: pause())
    task = run_through_timers(interrupt(shop))
    assert (pending(task).kind, shop.log) == ("outcome", ["a", "b"])
    decide(cast.operator, task, "happened")
    assert (run(task).state, shop.log) == ("rolled_back", ["a", "b", "-a"])


def test_a_compensation_may_have_its_own_verify():
    shop = Shop(on_undo=raising(TimeoutError()))
    shop.give_back.verify(raising(NotDone()))
    task = run_through_timers(start(shop.shop, items="a unsold"))
    assert (task.state, shop.log) == ("rolled_back", ["a", "-a"])


def test_a_crash_in_the_workflow_undoes_nothing():
    shop = Shop()
    task = run(begin(lambda run: [shop.buy("a"), 1 / 0]))
    assert (task.waiting_for, shop.log) == ("code", ["a"])


def test_a_report_has_the_partial_results():
    fetch = tool(name="fetch", effect="read")(lambda size: "x" * size)
    broken = tool(name="broken", effect="read")(raising(Permanent()))
    task = run(begin(lambda run: [fetch(2), fetch(9000), broken()]))
    assert [len(each["output"]) for each in task.report["results"]] == [2, 2001]
    assert "run it again" in task.report["next"][0]
