"""A large payment cannot be passed as many small ones."""

import pytest
from django.core.exceptions import ValidationError

from audit.models import Event
from tests.batches.payables import BY_TOTAL, gbp, lines_of
from tests.driving import advance, decide, fresh, run, run_all, set_policy, start_calling


def limit(options):
    return f"limits: [{{name: cap, tool: transfer, amount: 100 GBP, {options}}}]"


@pytest.mark.parametrize("condition", ["amount_over: 1000 GBP", "when: amount > 1000"])
def test_a_rule_on_amounts_applies_to_the_total(payables, finance, treasury, condition):
    set_policy(BY_TOTAL.replace("amount_over: 1000 GBP", condition))
    payables.start(lines_of(600, 600))
    assert 'The rule "large" applies to the total of 1,200 GBP.' in payables.approval.reasons
    payables.decide(finance)
    assert payables.paid == []
    assert payables.decide(treasury).result == ["succeeded"] * 2


@pytest.mark.parametrize("condition", ["amount_over: 1000 GBP", "when: amount > 1000"])
def test_only_the_total_that_is_kept_counts(payables, finance, condition):
    set_policy(BY_TOTAL.replace("amount_over: 1000 GBP", condition))
    payables.start(lines_of(600, 600))
    assert payables.decide(finance, drop=[2]).result == ["succeeded", "dropped"]


def test_a_later_drop_keeps_the_earlier_vote(payables, finance, treasury):
    set_policy(BY_TOTAL)
    payables.start(lines_of(600, 600))
    payables.decide(finance)
    assert payables.decide(treasury, drop=[1]).result == ["dropped", "succeeded"]
    assert "fay" in Event.objects.get(action="attempt.started").body["approved_by"]


def test_a_line_that_has_the_stage_itself_does_not_hold_up_small_ones(payables, finance):
    set_policy(BY_TOTAL)
    payables.start(lines_of(5000, 10))
    payables.decide(finance)
    assert payables.statuses() == ["pending", "succeeded"]


def test_a_credit_note_does_not_hide_payments(payables, finance):
    set_policy(BY_TOTAL)
    payables.start(lines_of(600, 600, -900))
    payables.decide(finance)
    assert payables.paid == []


@pytest.mark.parametrize(
    "policy",
    [
        "rules: [{name: cap, match: {amount_over: 100 GBP}, then: deny}]",
        limit("per: call, over: deny"),
        limit("per: call, over: wait"),
        limit("per: day, over: deny"),
    ],
)
def test_a_total_that_is_denied_has_to_be_brought_down(payables, cast, policy):
    set_policy(policy)
    payables.start(lines_of(60, 60))
    with pytest.raises(ValidationError, match="cap"):
        payables.decide(cast.reviewer)
    assert payables.decide(cast.reviewer, drop=[1]).result == ["dropped", "succeeded"]


def test_a_limit_on_one_call_can_be_kept_from_the_total(payables, cast):
    set_policy(limit("per: call, over: deny, batch_total: false"))
    payables.start(lines_of(60, 60, 101))
    assert payables.decide(cast.reviewer).result == ["succeeded", "succeeded", "denied"]


def test_an_approval_that_names_a_limit_passes_it(payables, cast):
    set_policy(limit("per: day"))
    payables.start(lines_of(60, 60, 60))
    assert "would pass the limit" in payables.approval.reasons[0]
    assert payables.decide(cast.reviewer).result == ["succeeded"] * 3


def pay_outside_the_batch(payables, cast, amount, to="other"):
    task = run(start_calling(payables.transfer, to=to, amount=gbp(amount), reference="X"))
    decide(cast.reviewer, task)
    run(task)


def test_a_limit_that_fills_up_later_brings_the_rest_back_together(payables, cast):
    set_policy(limit("per: day"))
    task = payables.start(lines_of(20, 20, 20, 20), at_once=1)
    pay_outside_the_batch(payables, cast, 70)

    payables.decide(cast.reviewer)
    assert payables.statuses() == ["succeeded", "pending", "pending", "pending"]
    assert Event.objects.filter(action="approval.revised").count() == 1

    payables.decide(cast.reviewer)
    assert fresh(task).result == ["succeeded"] * 4


def test_leave_to_pass_a_limit_ends_with_the_drop_that_makes_it_needless(payables, cast):
    set_policy(limit("per: day"))
    payables.start(lines_of(60, 60))
    payables.decide_only(cast.reviewer, drop=[2])
    assert [*payables.line(1).tranche.passed_limits.values()] == [[]]


def test_leave_to_pass_a_limit_is_for_the_payee_that_it_named(payables, cast):
    set_policy(limit("per: day, by: args.to"))
    lines = lines_of(60, 60, 60)
    lines[1]["to"] = "supplier-1"
    payables.start(lines)
    pay_outside_the_batch(payables, cast, 60, to="supplier-3")
    payables.decide(cast.reviewer)
    assert payables.statuses() == ["succeeded", "succeeded", "pending"]


def test_under_a_limit_that_waits_the_lines_take_their_turns(payables, cast):
    set_policy(limit("per: day, over: wait"))
    task = payables.start(lines_of(60, 60))
    payables.decide(cast.reviewer)
    assert payables.references == ["INV-1"]
    advance(24 * 3600 + 1)
    assert run_all(task).result == ["succeeded"] * 2


def test_its_own_first_lines_do_not_make_a_later_one_unusual(payables, cast):
    set_policy("breakers: {amount_history: 2}")
    payables.start(lines_of(1, 1, 1, 500), at_once=1)
    assert payables.decide(cast.reviewer).result == ["succeeded"] * 4


def test_batch_total_is_refused_where_it_would_mean_nothing(db):
    with pytest.raises(ValidationError, match="batch_total goes only with"):
        set_policy(limit("per: day, batch_total: false"))
