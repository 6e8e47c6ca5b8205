"""A large payment cannot be passed as many small ones."""

import pytest
from django.core.exceptions import ValidationError

from agentops.engine.worker import run_task
from agentops.guards import kill_switch
from agentops.tasks.models import WaitingFor
from agentops.tasks.queue import wake_all
from audit.actors import SERVER
from audit.models import Event
from tests.batches.payables import BY_TOTAL, approve_and_start, gbp, lines_of, reviewed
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


def test_an_approval_gives_no_leave_to_pass_a_limit_that_has_room_by_then(payables, cast):
    set_policy(limit("per: day"))
    pay_outside_the_batch(payables, cast, 90)
    payables.start(lines_of(20, 20))
    advance(25 * 3600)
    payables.decide_only(cast.reviewer)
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


FINANCE = reviewed("stages: [{group: finance}]")


@pytest.mark.parametrize(
    "band",
    ["when: amount > 1000 && amount <= 5000", "amount_over: 1000 GBP, amount_at_most: 5000 GBP"],
)
@pytest.mark.parametrize(("amounts", "drop"), [([900] * 6, [6]), ([900, 900, 900, 6000], [])])
def test_a_total_meets_a_rule_that_has_an_upper_bound(payables, finance, band, amounts, drop):
    set_policy(f"""{FINANCE}
  - {{name: middle, match: {{{band}}}, then: review, stages: [{{group: treasury}}]}}
  - {{name: top, match: {{amount_over: 5000 GBP}}, then: review, stages: [{{group: board}}]}}
""")
    payables.start(lines_of(*amounts))
    payables.decide(finance, drop=drop)
    assert payables.paid == []
    assert payables.line(1).tranche.group == "treasury"


def test_a_drop_gives_no_vote_to_lines_that_were_not_the_reviewers(payables, finance):
    set_policy("""
        rules:
          - {name: one, match: {when: args.reference == 'INV-1'}, then: review,
             stages: [{group: finance}]}
          - {name: large, match: {amount_over: 1000 GBP}, then: review, stages: [{group: treasury}]}
    """)
    payables.start(lines_of(600, 900))
    payables.decide(finance, drop=[1])
    assert payables.statuses() == ["dropped", "pending"]


def test_earlier_votes_do_not_pass_a_total_that_a_new_policy_denies(payables, finance):
    set_policy(BY_TOTAL)
    payables.start(lines_of(600, 600))
    payables.decide(finance)
    set_policy(FINANCE + "  - {name: cap, match: {amount_over: 1000 GBP}, then: deny}")
    run_all()
    assert payables.statuses() == ["pending"] * 2


def test_a_new_rule_on_the_total_counts_the_lines_that_a_halt_holds(payables, finance, cast):
    set_policy(FINANCE)
    payables.start(lines_of(600, 600, 600))
    kill_switch.trip(cast.operator, "look")
    payables.decide(finance)
    set_policy(BY_TOTAL)
    run_all()
    kill_switch.release(SERVER, "fine")
    wake_all(WaitingFor.KILL_SWITCH)
    # The first line gets through its batch again before the others have stirred.
    for id in (payables.line(1).task_id, payables.task.pk, payables.line(1).task_id):
        run_task(id)
    run_all()
    assert payables.paid == []


def test_a_new_limit_is_not_charged_with_what_counted_toward_another(payables, cast):
    pace = "{name: pace, calls: 100, per: day}"
    set_policy(f"limits: [{pace}]")
    task = payables.start(lines_of(1, 2, 3), at_once=1)
    approve_and_start(payables, cast.reviewer)
    run_task(payables.line(1).task_id)
    set_policy(f"limits: [{{name: cap, amount: 9000 GBP, per: call, over: deny}}, {pace}]")
    assert run_all(task).result == ["succeeded"] * 3
