"""Many waiting tasks hold up neither new work nor each other."""

import pytest
from django.db import connection, transaction
from django.test.utils import CaptureQueriesContext

from agentops.guards import held_tasks
from agentops.guards.models import Recheck
from agentops.guards.policy import rechecks
from agentops.tasks.models import Task
from approvals.models import Approval
from tests.driving import Desk, advance, decide, in_thread, run, run_all, set_policy, start

pytestmark = pytest.mark.usefixtures("db")
EACH_PAYEE = "limits: [{name: each, tool: '*', calls: 1, per: minute, by: args.to, over: wait}]"
TWO_REVIEWERS = "rules: [{name: two, match: {tool: '*'}, then: review, stages: [{count: 2}]}]"


def woken():
    return set(Task.objects.filter(wake_at__isnull=False))


@pytest.fixture
def waiting(monkeypatch):
    monkeypatch.setattr(rechecks, "MAX_AT_ONCE", 2)
    desk = Desk()
    return [run(start(desk.pay, to=to)) for to in "abcde"]


def test_a_new_policy_wakes_only_a_few_tasks_until_those_are_judged(waiting):
    set_policy(TWO_REVIEWERS)
    rechecks.wake_next()
    assert len(woken()) == 2


def test_every_request_gets_the_new_terms_in_the_end(waiting):
    set_policy(TWO_REVIEWERS)
    for _ in range(3):
        run_all()
    versions = [approval.step_subject.policy_version for approval in Approval.objects.all()]
    assert versions == [1] * 5
    assert not Recheck.objects.exists()


def test_a_request_that_is_approved_before_its_turn_needs_the_new_votes(waiting, cast, monkeypatch):
    monkeypatch.setattr(rechecks, "MAX_AT_ONCE", 0)
    set_policy(TWO_REVIEWERS)
    decide(cast.reviewer, waiting[0])
    assert run(waiting[0]).waiting_for == "approval"


def test_a_locked_task_is_woken_later(waiting, monkeypatch):
    monkeypatch.setattr(rechecks, "MAX_AT_ONCE", 5)
    with transaction.atomic():
        Task.objects.select_for_update(no_key=True).get(pk=waiting[0].pk)
        in_thread(set_policy, TWO_REVIEWERS).result()
    assert woken() == set(waiting[1:])
    rechecks.wake_next()
    assert woken() == set(waiting)


def test_many_held_keys_take_no_more_queries_and_each_is_woken_in_its_time(monkeypatch):
    monkeypatch.setattr(held_tasks, "MAX_KEYS_SUMMED_APART", 1)
    set_policy(EACH_PAYEE)
    desk, held, counts = Desk(effect="read"), [], []
    for to in "abcde":
        run(start(desk.pay, to=to))
        held.append(run(start(desk.pay, to=to)))
        with CaptureQueriesContext(connection) as queries:
            held_tasks.wake_held_tasks()
        counts.append(len(queries))
        advance(10)
    assert counts[1] == counts[4]
    advance(21)
    held_tasks.wake_held_tasks()
    assert woken() == set(held[:2])
