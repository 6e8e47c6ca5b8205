from datetime import timedelta

import pytest
from django.db import transaction

from agentops import Denied, Money, Permanent, Retry, Transient, tool
from agentops.accounts.callers import THE_SERVER
from agentops.engine.worker import run_task
from agentops.guards.policy import versions
from agentops.tasks import actions
from agentops.tasks.models import Step
from agentops.tasks.submit import submit
from approvals.terms import Stage, Terms
from audit.models import Event
from tests.driving import (
    Desk,
    Shop,
    advance,
    begin,
    decide,
    in_thread,
    pending,
    raising,
    run,
    run_all,
    set_policy,
    start,
    start_calling,
    until_blocked,
    usd,
)

pytestmark = pytest.mark.usefixtures("db")


def rules(*each):
    lines = [f"  - {{name: r{n}, {rule}}}" for n, rule in enumerate(each, 1)]
    return set_policy("\n".join(["rules:", *lines]))


def gate(task):
    task = run(task)
    if task.state == "failed":
        assert "Denied" in task.error
    return {"completed": "allow", "waiting": "review", "failed": "deny"}[task.state]


@pytest.mark.parametrize(
    ("match", "matches"),
    [
        ("tool: 'trans*'", True),
        ("tool: [refund, Transfer]", False),
        ("workflow: pay, category: internal", True),
        ("workflow: other", False),
        ("category: [data_write, read]", False),
        ("amount_over: 89.99 USD", True),
        ("amount_over: 90 USD", False),
        ("amount_at_most: [1 EUR, 90 USD]", True),
        ("amount_at_most: 89.99 USD", False),
        ("""when: 'args.to.startsWith("ac") && amount > 50 && currency == "USD"'""", True),
        ("when: 'has(metadata.vip)'", False),
    ],
)
def test_what_a_rule_matches(match, matches):
    rules(f"match: {{{match}}}, then: deny")
    assert gate(start(Desk(category="internal").pay)) == ("deny" if matches else "allow")


@pytest.mark.parametrize(
    ("thens", "decision"),
    [
        ("allow", "allow"),
        ("allow review", "review"),
        ("review allow", "review"),
        ("allow deny review", "deny"),
    ],
)
def test_deny_beats_review_beats_allow(thens, decision):
    rules(*(f"match: {{}}, then: {then}" for then in thens.split()))
    assert gate(start(Desk().pay)) == decision


@pytest.mark.parametrize(
    ("options", "amount", "confidence"),
    [({"irreversible": True}, 1, 1), ({"sensitive": True}, 1, 1), ({}, 10001, 1), ({}, 1, 0.6)],
)
def test_what_no_allow_beats(options, amount, confidence):
    rules("match: {}, then: allow")
    desk = Desk(**options)

    def flow(run):
        with run.because("so", confidence=confidence):
            desk.pay(run, amount=usd(amount))

    assert gate(begin(flow)) == "review"


@pytest.mark.parametrize("amount", [usd(-1), Money("1", "XTS")], ids=str)
@pytest.mark.parametrize(
    ("rule", "decision"),
    [
        ("match: {amount_at_most: 50 USD}, then: allow", "review"),
        ("match: {amount_over: 50 USD}, then: deny", "deny"),
        ("match: {amount_at_most: 50 USD}, then: deny", "deny"),
    ],
)
def test_an_amount_that_cannot_be_compared_never_passes_as_small(amount, rule, decision):
    set_policy(f"always_review_over: [9 USD, 9 XTS]\nrules: [{{name: r, {rule}}}]")
    assert gate(start(Desk().pay, amount=amount)) == decision


@pytest.mark.parametrize("then", ["allow", "review", "deny"])
@pytest.mark.parametrize(
    "match",
    ["when: 'args.missing > 1'", "when: 'args.to > 1'", "when: 'args.to'", "first_seen: payee"],
)
def test_a_rule_that_cannot_be_evaluated_sends_the_call_to_a_person(match, then):
    rules(f"match: {{{match}}}, then: {then}")
    task = run(start(Desk(category="internal").pay))
    assert 'The rule "r1" could not be evaluated' in pending(task).reasons[0]


def test_matching_reviews_combine():
    rules(
        "match: {}, then: review, stages: [{group: b}], risk: low, timeout: 2h, undo_window: 1m",
        "match: {}, then: review, risk: high, timeout: 3h",
        "match: {}, then: review, stages: [{group: a, count: 2}], undo_window: 5m",
    )
    stages = (Stage("b"), Stage("a", 2))
    terms = Terms(stages, "high", timedelta(hours=2), timedelta(minutes=5))
    assert pending(run(start(Desk().pay))).terms == terms


def test_a_payee_is_new_until_a_call_to_it_has_happened_and_stands(cast):
    shop = Shop(then=raising(Permanent()))
    run(start(shop.shop, items="failed"))
    run(start(shop.shop, items="undone unsold"))
    run(start(shop.shop, items="known"))
    Step.objects.all().delete()
    rules("match: {first_seen: item}, then: review")
    items = ["known", "Known", "undone", "failed", "waiting", "waiting"]
    assert [gate(start(shop.shop, items=item)) for item in items] == ["allow"] + ["review"] * 5


def test_an_approval_stands_when_its_payee_stops_being_new(cast):
    rules("match: {first_seen: to}, then: review")
    desk = Desk()
    for task in [run(start(desk.pay)), run(start(desk.pay))]:
        decide(cast.reviewer, task)
        assert run(task).state == "completed"


def test_a_rule_reads_metadata_and_nested_arguments(cast):
    rules(
        """match: {first_seen: args.payee.account, when: 'metadata.tier == "new"'}, then: review"""
    )
    send = tool(name="send", category="internal")(lambda payee: None)
    flow = start_calling(send, payee={"account": 1}).workflow
    tiers = ["new", "old", "new"]
    decisions = [gate(submit(THE_SERVER, flow, {}, metadata={"tier": tier})) for tier in tiers]
    assert decisions == ["review", "allow", "allow"]


def test_each_decision_records_its_rule_and_version():
    rules("match: {amount_at_most: 5 USD}, then: allow", "match: {amount_over: 99 USD}, then: deny")
    desk = Desk()
    for amount in (1, 50, 100):
        run(start(desk.pay, amount=usd(amount)))
    bodies = [event.body for event in Event.objects.order_by("id") if "gate" in event.body]
    assert [(body["gate"], body["rules"], body["policy_version"]) for body in bodies] == [
        ("allow", ["rule r1"], 1),
        ("review", ["category external_action"], 1),
        ("deny", ["rule r2"], 1),
    ]


def test_a_denial_is_a_checkpoint_that_no_fallback_gets_round():
    rules("match: {tool: transfer}, then: deny")
    spare = tool(name="spare", category="internal")(lambda to, amount: "paid")
    desk = Desk(fallback=[spare])

    def flow(run):
        try:
            return desk.pay(run)
        except Denied:
            run.sleep(60)
            return "denied"

    task = run(begin(flow))
    set_policy("{}")
    advance(61)
    assert run(task).result == "denied"


def test_a_new_denial_stops_a_retry_and_a_waiting_call_but_no_compensation(cast):
    desk, shop = Desk(raising(Transient()), retry=Retry(delay=5)), Shop()
    retrying, waiting = run(start(desk.pay)), run(start(desk.pay))
    decide(cast.reviewer, retrying)
    run(retrying)
    bought = run(begin(lambda run: [shop.buy("a"), run.sleep(600)]))
    request = pending(waiting)
    rules("match: {}, then: deny")
    actions.cancel(THE_SERVER, bought.pk)
    advance(60)
    assert [gate(retrying), gate(waiting), len(desk.paid)] == ["deny", "deny", 1]
    assert type(request).objects.get(pk=request.pk).status == "withdrawn"
    assert (run(bought).state, shop.log) == ("cancelled", ["a", "-a"])


def test_an_admission_that_waited_for_a_new_policy_is_judged_by_it():
    desk = Desk(category="internal")
    task, old = start(desk.pay), versions.current()
    with transaction.atomic():
        rules("match: {}, then: deny")
        worker = in_thread(run_task, task.pk)
        until_blocked()
        assert versions.cached() == old
    worker.result()
    assert (gate(task), desk.paid) == ("deny", [])


def test_a_denied_retry_does_not_lift_a_doubt():
    task = run(start(Desk(raising(TimeoutError()), effect="idempotent", category="internal").pay))
    rules("match: {}, then: deny")
    advance(120)
    assert pending(run(task)).kind == "outcome"


@pytest.mark.parametrize(("then", "decision"), [("deny", "deny"), ("allow", "review")])
def test_children_get_the_restrictions_of_their_parents_workflow_but_not_its_leave(then, decision):
    rules(f"match: {{workflow: flow}}, then: {then}")
    desk = Desk()
    assert gate(run_all(begin(lambda run: run.spawn(desk.pay).id)).children.get()) == decision
