"""Some rules are written twice: in engine/sql, where they are enforced, and in Python.

Each rule has a function here that puts the same cases to both sides, and yields their answers. The
tests at the end require that the answers agree, and that they stop agreeing if a side is broken.
The task's states have a check of their own, in tests/properties/test_states.py.
"""

import json
import random
from dataclasses import replace
from datetime import timedelta
from decimal import Decimal
from itertools import product
from typing import NamedTuple
from uuid import uuid4

import pytest
from django.db import connection, transaction
from django.db.models import Q

from agentops import tool
from agentops.engine import admission, leases, outside_calls, retries, steps, unknown_outcomes
from agentops.engine.admission import Clearance
from agentops.engine.execution import Execution
from agentops.engine.retries import RetryDecision
from agentops.engine.tool_threads import Answer
from agentops.guards import admission_lock, held_tasks, limits
from agentops.guards.declared_tools import OutsideTool
from agentops.guards.limits import LimitCheck
from agentops.guards.models import Breaker, Cause, Scope, Use, UseOutcome
from agentops.guards.policy import versions
from agentops.guards.policy.schema import Limit
from agentops.tasks.models import Attempt, Ending, Outcome, StepKind, StepStatus, Task
from agentops.testing import database
from audit.now import now
from audit.visibility import Visibility
from tests.database_functions import broken_function
from tests.driving import begin, fresh, in_thread
from tests.waiting import until

SEED = 1
EFFECTS = ["read", "once", "idempotent"]
KEY_TTL_SECONDS = 100


class Answers(NamedTuple):
    case: object
    python: object
    sql: object


@pytest.fixture(autouse=True)
def _clock_stands_still(db):
    """A case can then be exactly on a boundary."""
    with connection.cursor() as cursor:
        cursor.execute(database.clock_statement(0, of=f"timestamptz '{now()}'"))


def select(expression, *parameters):
    with connection.cursor() as cursor:
        return cursor.execute(f"SELECT {expression}", parameters).fetchone()[0]


def ago(seconds):
    return now() - timedelta(seconds=seconds)


def new_execution():
    task = leases.acquire(begin(lambda run: None).pk)
    return Execution(task, time_slice=60, is_stopping=lambda: False)


def tools_by_effect():
    def declare(effect):
        options = {"key_ttl": KEY_TTL_SECONDS} if effect == "idempotent" else {}
        return tool(name=f"a_{effect}_tool", effect=effect, **options)(lambda: None)

    return {effect: declare(effect) for effect in EFFECTS}


def outside_tool():
    return OutsideTool("pay", versions.current())


def new_step(execution, called, **fields):
    step = execution.add_step(tool=called.name, **fields)
    steps.set_call(step, called, {})
    return step


def objection(check, *arguments):
    """Return why the check refuses an attempt, or None if it lets it start."""
    try:
        check(*arguments)
    except admission.NotAdmitted as refusal:
        return type(refusal).__name__, str(refusal)
    return None


def is_admitted(execution, called, **fields):
    step = new_step(execution, called, **fields)
    return objection(admission.admit, execution, step, called, Clearance(), {}) is None


def store_random_uses():
    choose, moment = random.Random(SEED).choice, now()
    times = [moment + timedelta(seconds=seconds) for seconds in (-61, -60, -59, 0, 1)]
    Use.objects.bulk_create(
        Use(
            key=f"key-{number}",
            task=uuid4(),
            tool=choose(["pay", "pay.now", "payxnow", "repay"]),
            amount=choose([None, Decimal("0.01"), Decimal(7), Decimal("120.5")]),
            currency=choose(["USD", "EUR"]),
            marks={"~user": choose(["ann", "bob"]), "~workflow": "flow"},
            outcome=choose(UseOutcome.values),
            at=choose(times),
            running_until=choose([None, *times]),
        )
        for number in range(400)
    )


def sum_of_a_limit():
    """Whether a call fits that fills the limit exactly, and one that is a little larger."""
    store_random_uses()
    # This call has been admitted before, and must not be counted against itself.
    own_key = "key-0"
    Use.objects.filter(key=own_key).update(
        tool="pay", outcome=UseOutcome.OPEN, at=now(), running_until=ago(-1)
    )
    measures = [
        {"amount": "100000 USD", "per": "1m"},
        {"calls": 1000, "per": "1m"},
        {"concurrent": 1000},
    ]
    patterns = [["pay"], ["*"], ["pay.*"], ["repay", "pay?now"]]
    for measure, tools, marks in product(measures, patterns, [{}, {"~user": "ann"}]):
        limit = Limit.model_validate({"name": "cap", "tool": tools} | measure)
        check = LimitCheck(limit, marks, "USD" if limit.amount else "", None)
        used = check.used(Use.objects.exclude(key=own_key))
        for excess in (0, Decimal("0.001")):
            call = replace(check, cost=check.ceiling - used + excess)
            sent = json.dumps([call.for_admission()])
            full = select("agentops_full_limit(%s::jsonb, %s)", sent, own_key)
            yield Answers((measure, tools, marks, excess), call.fits(used), full is None)


def endings_that_undo():
    """Whether a compensation may start."""
    execution, called = new_execution(), outside_tool()
    for ending in ["", *Ending.values]:
        Task.objects.filter(pk=execution.task.pk).update(ending=ending)
        admitted = is_admitted(execution, called, kind=StepKind.UNDO, undoes_id=1)
        yield Answers(ending, fresh(execution.task).undoes, admitted)


def breaker_that_holds():
    """Which breaker holds an outside call, for each pair of a tool's and a workflow's."""
    execution, called = new_execution(), outside_tool()
    task, is_open = execution.task, {"opened_at": ago(5)}
    timed = is_open | {"gap": timedelta(seconds=1)}
    states = [
        {"cause": Cause.FAILURES},
        {"cause": Cause.HAND, "name": "another"} | is_open,
        {"cause": Cause.HAND} | is_open,
        {"cause": Cause.AMOUNT} | is_open,
        {"cause": Cause.FAILURES, "next_at": ago(-1), "probe": uuid4()} | timed,
        {"cause": Cause.FAILURES, "next_at": ago(0)} | timed,
        {"cause": Cause.PACE, "next_at": ago(-1)} | timed,
        {"cause": Cause.PACE, "next_at": ago(1)} | timed,
    ]
    for of_tool, of_workflow in product(states, states):
        Breaker.objects.all().delete()
        Breaker.objects.create(**{"scope": Scope.TOOL, "name": called.name} | of_tool)
        Breaker.objects.create(**{"scope": Scope.WORKFLOW, "name": task.workflow} | of_workflow)
        step = new_step(execution, called)
        python = objection(outside_calls.require_not_held, task, called, step, [])
        sql = objection(admission.admit, execution, step, called, Clearance(), {})
        yield Answers((of_tool, of_workflow), python, sql)


def breaker_of_a_team():
    """Which breaker holds a team's outside call: its team's, or one for another team's amount."""
    execution, called = new_execution(), outside_tool()
    task, is_open = execution.task, {"opened_at": ago(5), "cause": Cause.HAND}
    task.team = "ours"
    task.save(update_fields=["team"])
    for stopped, of_amount, tool_name in product(
        ["ours", "theirs"], ["ours", "theirs"], [called.name, "another"]
    ):
        Breaker.objects.all().delete()
        Breaker.objects.create(scope=Scope.TOOL, name=tool_name, **is_open)
        Breaker.objects.create(scope=Scope.TEAM, name=stopped, **is_open)
        Breaker.objects.create(scope=Scope.WORKFLOW, name=task.workflow, team=of_amount, **is_open)
        step = new_step(execution, called)
        python = objection(outside_calls.require_not_held, task, called, step, [])
        sql = objection(admission.admit, execution, step, called, Clearance(), {})
        yield Answers((stopped, of_amount, tool_name), python, sql)


def tried_twice(execution, called, first_sent, late_outcome, **fields):
    step = new_step(execution, called, tries=2, **fields)
    step.save()
    Attempt.objects.bulk_create(
        Attempt(
            step=step,
            number=number,
            started_at=started_at,
            deadline=started_at,
            outcome=Outcome.IN_DOUBT,
            late_outcome=late_outcome if number == 1 else "",
        )
        for number, started_at in [(1, first_sent), (2, now())]
    )
    return step


def repeat_is_unsafe():
    """Whether a further attempt could have its call's effect twice."""
    execution, tools = new_execution(), tools_by_effect()
    late_outcomes = ["", Outcome.FAILED, Outcome.SUCCEEDED]

    def ask_both(case, called, call_steps):
        first, step = call_steps[0], call_steps[-1]
        is_safe = unknown_outcomes.is_safe_to_repeat(called, step, now())
        python = not is_safe or unknown_outcomes.late_success_before(call_steps) is not None
        places = step.task_id, first.position, step.position
        key_seconds = retries.key_seconds(called, step)
        sql = select("agentops_would_repeat(%s, %s, %s, %s)", *places, key_seconds)
        return Answers(case, python, sql)

    for effect, late in product(EFFECTS, late_outcomes):
        given_up = tried_twice(execution, tools[effect], ago(1), late, status=StepStatus.FAILED)
        fallback = new_step(execution, tools["idempotent"], kind=StepKind.FALLBACK)
        yield ask_both(("fallback", effect, late), tools["idempotent"], [given_up, fallback])
    ages = [KEY_TTL_SECONDS - 1, KEY_TTL_SECONDS]
    for effect, in_doubt, late, age in product(EFFECTS, [False, True], late_outcomes, ages):
        step = tried_twice(execution, tools[effect], ago(age), late, in_doubt=in_doubt)
        yield ask_both(("retry", effect, in_doubt, late, age), tools[effect], [step])


def outcome_of_a_use():
    """What becomes of a use, whether an attempt's answer or the engine gives a step its status."""
    execution, tools = new_execution(), tools_by_effect()
    task = execution.task
    in_python = {
        StepStatus.SUCCEEDED: lambda step: steps.succeed(task, step, None),
        StepStatus.FAILED: lambda step: steps.fail_like(task, step, step),
        StepStatus.UNKNOWN: lambda step: steps.mark_unknown(task, step),
        StepStatus.PENDING: steps.save,
    }
    clearance = Clearance(use={"marks": {}, "currency": "", "settle_seconds": 0})
    for (effect, called), status in product(tools.items(), in_python):
        step = new_step(execution, called)
        use = Use.objects.filter(key=step.idempotency_key)
        admission.admit(execution, step, called, clearance, {})
        step.status = status
        outcome = Outcome.SUCCEEDED if step.succeeded else Outcome.FAILED
        decision = RetryDecision(outcome, status, faults=[])
        admission.record(execution, step, called, Answer(step.succeeded), decision, {}).row()
        sql = use.get().outcome

        use.update(outcome=UseOutcome.OPEN)
        with transaction.atomic():
            in_python[status](step)
        yield Answers((effect, status), use.get().outcome, sql)


def room_at_a_breaker():
    """How many attempts may pass at once, which for a throttle is its burst."""
    execution, called = new_execution(), outside_tool()
    scopes = {
        Cause.PACE: {"scope": Scope.WORKFLOW, "name": execution.task.workflow},
        Cause.FAILURES: {"scope": Scope.TOOL, "name": called.name},
    }
    for cause, seconds_due in product(scopes, [-0.1, 0, 0.25, 0.9, 1, 60]):
        Breaker.objects.all().delete()
        times = {"opened_at": ago(60), "next_at": ago(seconds_due), "gap": timedelta(seconds=0.25)}
        breaker = Breaker.objects.create(cause=cause, **scopes[cause], **times)
        room, admitted = held_tasks._room_at(breaker.pk), 0
        while admitted <= room and is_admitted(execution, called):
            admitted += 1
        yield Answers((cause, seconds_due), room, admitted)


def key_of_the_admission_lock():
    """Whether admission waits while Python holds the lock."""
    execution, called = new_execution(), outside_tool()
    is_waiting = "EXISTS (SELECT FROM pg_locks WHERE locktype = 'advisory' AND NOT granted)"
    with transaction.atomic():
        admission_lock.acquire()
        admitting = in_thread(is_admitted, execution, called)
        until(lambda: admitting.done() or select(is_waiting))
        has_waited = not admitting.done()
    assert admitting.result()
    yield Answers("locked", True, has_waited)


def first_disagreement(rule):
    return next((answers for answers in rule() if answers.python != answers.sql), None)


# For each rule: an attribute of the Python side, and a wrong value for it.
BROKEN_PYTHON = {
    breaker_of_a_team: (Visibility, "condition", lambda visibility: Q()),
    sum_of_a_limit: (limits, "Now", lambda: ago(1)),
    endings_that_undo: (Task, "undoes", property(lambda task: task.ending == Ending.ROLL_BACK)),
    breaker_that_holds: (outside_calls, "Now", lambda: ago(1)),
    repeat_is_unsafe: (unknown_outcomes, "late_success_before", lambda call_steps: None),
    outcome_of_a_use: (
        limits,
        "set_use_outcome",
        lambda step, outcome: Use.objects.update(outcome=outcome),
    ),
    room_at_a_breaker: (held_tasks, "BURST", timedelta(seconds=2)),
    key_of_the_admission_lock: (admission_lock, "LOCK", "hashtext('another')"),
}
# A rule, a database function, some of its text, and a wrong text for that.
BROKEN_SQL = [
    (sum_of_a_limit, "agentops_sum_uses", "fate <> 'freed'", "true"),
    (sum_of_a_limit, "agentops_sum_uses", "at > least", "at >= least"),
    (sum_of_a_limit, "agentops_used", "key <> own_key", "true"),
    (sum_of_a_limit, "agentops_used", "key = own_key", "false"),
    (sum_of_a_limit, "agentops_full_limit", "> (demand->>'ceiling')", ">= (demand->>'ceiling')"),
    (endings_that_undo, "agentops_admit", "'cancel_and_undo'", "'cancel'"),
    (breaker_that_holds, "agentops_holding_breaker", "scope = 'tool', scope", "scope"),
    (breaker_that_holds, "agentops_holding_breaker", "next_at <=", "next_at <"),
    (breaker_of_a_team, "agentops_admit", "team IN ('', held.team)", "true"),
    (repeat_is_unsafe, "agentops_would_repeat", "<= agentops_now()", "< agentops_now()"),
    (repeat_is_unsafe, "agentops_would_repeat", "step.position < in_place", "false"),
    (outcome_of_a_use, "agentops_record", "step_effect <> 'read'", "true"),
    (room_at_a_breaker, "agentops_admit", "'1 second'", "'2 seconds'"),
    (key_of_the_admission_lock, "agentops_admit", "'agentops.admission'", "'another'"),
]
RULES = list(BROKEN_PYTHON)


@pytest.mark.parametrize("rule", RULES)
def test_both_sides_give_the_same_answers(rule):
    assert first_disagreement(rule) is None


@pytest.mark.parametrize("rule", RULES)
def test_a_change_to_the_python_alone_is_noticed(rule, monkeypatch):
    monkeypatch.setattr(*BROKEN_PYTHON[rule])
    assert first_disagreement(rule) is not None


@pytest.mark.parametrize(("rule", "function", "right", "wrong"), BROKEN_SQL)
def test_a_change_to_the_sql_alone_is_noticed(rule, function, right, wrong):
    with broken_function(function, right, wrong):
        assert first_disagreement(rule) is not None
