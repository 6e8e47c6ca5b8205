"""A limit with many uses in its window is summed from a running total, and stays exact."""

import json
import random
from datetime import timedelta
from decimal import Decimal
from uuid import uuid4

import pytest
from django.db import connection, transaction

from agentops import Money, tool
from agentops.guards import running_totals
from agentops.guards.limits import LimitCheck, VisibleUse
from agentops.guards.models import RunningTotal, TotalCorrection, Use, UseOutcome
from agentops.guards.policy import versions
from agentops.web import circumstances
from audit.now import now
from audit.visibility import EVERYTHING, Visibility
from tests.database_functions import broken_function
from tests.driving import (
    Desk,
    advance,
    begin,
    in_thread,
    pending,
    run,
    set_policy,
    start,
    until_blocked,
    usd,
)

pytestmark = pytest.mark.usefixtures("db")
HOUR = 3600
POLICY = """
always_review_over: [99999 USD]
limits: [{name: cap, amount: 1000 USD, per: hour, over: deny}]
"""


def new_use(seconds_ago, **fields):
    usual = {"tool": "pay", "amount": 1, "currency": "USD", "marks": {}, "outcome": "happened"}
    at = now() - timedelta(seconds=seconds_ago)
    return Use(key=str(uuid4()), task=uuid4(), at=at, **usual | fields)


def pay(desk, amount):
    task = run(start(desk.pay, amount=usd(amount)))
    return "denied" if "Denied" in task.error else task.state


def cap():
    return LimitCheck(versions.current().policy.limits[0], {}, "USD", Decimal(1))


@pytest.fixture
def desk():
    """601 of the limit's 1,000 USD are used, and its total is up to date."""
    set_policy(POLICY)
    Use.objects.bulk_create(new_use(number * 5) for number in range(600))
    desk = Desk(category="internal")
    assert pay(desk, 1) == "completed"
    running_totals.move_all()
    return desk


def test_a_limit_with_few_uses_has_no_total():
    set_policy(POLICY)
    assert pay(Desk(category="internal"), 1) == "completed"
    assert not RunningTotal.objects.exists()


def test_the_total_is_read_in_place_of_the_uses(desk):
    assert RunningTotal.objects.get().total == 601
    RunningTotal.objects.update(total=1000)
    assert pay(desk, 1) == "denied"


def test_the_controls_read_the_total(desk, web):
    RunningTotal.objects.update(total=777)
    [limit] = web.operator.get("/controls/").context["limits"]
    assert (limit.used, limit.remaining) == (777, 223)


def test_a_request_is_shown_with_the_total(desk):
    @tool(amount="amount")
    def wire(amount: Money) -> None: ...

    task = run(begin(lambda run: wire(usd(3))))
    RunningTotal.objects.update(total=777)
    [use] = circumstances.of_request(pending(task)).limit_uses
    assert (use.before, use.after) == ("777 USD", "780 USD")


def test_a_team_is_told_its_own_part_of_a_limit_that_has_a_total(desk):
    assert cap().used_by_teams(Visibility.of("x")) == VisibleUse(601, is_shared=False)
    Use.objects.bulk_create([new_use(1, team="x", amount=10), new_use(1, team="y", amount=100)])
    assert cap().used_by_teams(Visibility.of("x")) == VisibleUse(611, is_shared=True)
    assert cap().used_by_teams(EVERYTHING) == VisibleUse(711, is_shared=False)


def test_a_total_that_is_only_a_little_behind_stays_where_it_is(desk):
    advance(1)
    assert pay(desk, 1) == "completed"
    running_totals.move_all()
    assert RunningTotal.objects.get().total == 601


def test_the_limit_is_filled_to_the_cent(desk):
    assert pay(desk, "399.01") == "denied"
    assert pay(desk, "399") == "completed"
    assert pay(desk, "0.01") == "denied"


def test_a_use_that_is_freed_later_makes_room_at_once(desk):
    Use.objects.filter(pk=Use.objects.earliest("at").pk).update(outcome=UseOutcome.FREED)
    assert pay(desk, 400) == "completed"


def test_a_new_policy_drops_the_total_and_its_corrections(desk):
    new_use(10).save()
    set_policy(POLICY.replace("hour", "day"))
    running_totals.move_all()
    assert not RunningTotal.objects.exists()
    assert not TotalCorrection.objects.exists()


def test_a_total_whose_uses_have_left_the_window_is_dropped(desk):
    advance(HOUR + 1)
    running_totals.move_all()
    assert not RunningTotal.objects.exists()


def test_a_total_does_not_move_past_a_use_that_is_not_committed(desk):
    advance(10)
    Use.objects.bulk_create(new_use(1) for _ in range(60))
    with transaction.atomic():
        new_use(5).save()
        in_thread(running_totals.move_all).result()
    assert cap().used_now() == 662


def test_a_use_that_is_written_during_a_move_is_counted(desk):
    advance(10)
    Use.objects.bulk_create(new_use(1) for _ in range(60))
    late = new_use(5)
    with transaction.atomic():
        running_totals.move_all()
        writing = in_thread(late.save)
        until_blocked(1)
    writing.result()
    assert cap().used_now() == 662


def first_wrong_sum(seed):
    """Changes uses, the time and the total at random. Returns the round with a wrong sum."""
    chance, check = random.Random(seed), cap()

    def some():
        keys = Use.objects.order_by("at", "amount", "tool").values_list("pk", flat=True)
        return Use.objects.filter(pk__in=chance.sample(list(keys), 5))

    def add():
        amount = chance.choice([None, Decimal("0.01"), 7])
        age, currency = chance.choice([0, 0, 30, 2 * HOUR]), chance.choice(["USD", "EUR"])
        new_use(age, amount=amount, currency=currency).save()

    def move():
        with connection.cursor() as cursor:
            cursor.execute("SELECT agentops_move_total(id, 0, 3) FROM guards_runningtotal")

    changes = [
        add,
        move,
        move,
        running_totals.move_all,
        lambda: advance(chance.choice([1, 5, 120])),
        lambda: some().update(outcome=chance.choice(UseOutcome.values)),
        lambda: some().update(at=now(), outcome=UseOutcome.OPEN),
        lambda: some().delete(),
    ]
    for number in range(150):
        chance.choice(changes)()
        own = some().first().pk
        if check.used_now(own) != check.used(Use.objects.exclude(key=own)):
            return number
    assert RunningTotal.objects.exists()
    return None


@pytest.mark.parametrize("seed", [1, 2])
def test_the_sum_is_exact_whatever_changes(desk, seed):
    assert first_wrong_sum(seed) is None


def test_the_sum_is_exact_while_a_new_total_catches_up(desk):
    RunningTotal.objects.all().delete()
    with connection.cursor() as cursor:
        cursor.execute("SELECT agentops_full_limit(%s, '')", [json.dumps([cap().for_admission()])])
        for _ in range(14):
            cursor.execute("SELECT agentops_move_total(id, 0, 50) FROM guards_runningtotal")
            assert cap().used_now() == 601
    assert RunningTotal.objects.get().total == 601


def test_a_missing_correction_is_noticed(desk):
    with broken_function("agentops_correct_totals", "one.fate <> 'freed'", "false"):
        assert first_wrong_sum(1) is not None
