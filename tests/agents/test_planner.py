import pytest
from django.core.exceptions import PermissionDenied

from agentops.agents.plans import progress
from tests.driving import Pause, decide, fresh, pending, run, run_through_timers
from tests.office import call

STEPS = [
    {"id": "held", "tool": "balance"},
    {"id": "paid", "tool": "transfer", "args": {"to": "acme", "amount": "90 USD"}}
    | {"when": "held > 100", "because": "There is $held in the account"},
]
PLAN = call("submit_plan", plan={"steps": STEPS})


def statuses(task):
    return [row.status for row in progress.for_task(fresh(task)).rows]


def test_the_plan_is_written_in_the_planning_state(office):
    pause = Pause()
    task = office.start(lambda: pause() or PLAN, planning=True)
    looking = pause.holding(task)
    assert fresh(task).state == "planning"
    pause.end()
    looking.result(60)
    assert list(office.heard[0].tools) == ["submit_plan", "ask_person"]
    assert '"tool": "transfer"' in office.heard[0].instructions


def test_a_plan_is_reviewed_and_then_each_of_its_calls_passes_the_gate(office, cast):
    task = run(office.start(PLAN, "Paid.", planning=True))
    assert pending(task).summary == "Follow a plan: balance, transfer"
    assert not task.steps.filter(tool="balance").exists()
    decide(cast.reviewer, task)
    assert pending(run(task)).summary == "Pay 90 USD to acme"
    assert statuses(task) == ["done", "current"]
    assert task.steps.get(tool="transfer").reasoning == "There is 500 in the account"
    decide(cast.reviewer, task)
    assert (run(task).result, statuses(task)) == ("Paid.", ["done", "done"])
    assert '{"held": 500, "paid": "receipt-1"}' in office.heard[-1].news[0]


def test_whoever_amends_a_plan_can_approve_neither_it_nor_its_calls(office, cast):
    task = run(office.start(PLAN, "Paid.", planning=True))
    amended = "steps:\n- tool: transfer\n  args: {to: birch, amount: 5 USD}"
    decide(cast.reviewer, task, "edit", args={"plan": amended})
    for _ in ("the plan", "its call"):
        with pytest.raises(PermissionDenied):
            decide(cast.reviewer, run(task))
        decide(cast.second_reviewer, task)
    assert (run(task).state, office.paid) == ("completed", ["birch"])
    assert "birch" in office.heard[-1].news[0]


def test_a_plan_that_is_sent_back_is_written_again(office, cast):
    shorter = call("submit_plan", plan={"steps": STEPS[:1]})
    task = run(office.start(PLAN, shorter, "Looked.", planning=True))
    decide(cast.reviewer, task, "send_back", comment="Only look")
    decide(cast.reviewer, run(task))
    assert "Only look" in office.heard[-1].news[0]
    assert (run(task).result, statuses(task), office.paid) == ("Looked.", ["done"], [])


def test_an_invalid_plan_goes_back_to_the_model_and_to_no_person(office):
    wrong = call("submit_plan", plan={"steps": [{"tool": "balanse"}]})
    right = call("submit_plan", plan={"steps": STEPS[:1]})
    task = run_through_timers(office.start(wrong, right, "500.", planning=True, review_plan=False))
    assert task.result == "500."
    assert "Did you mean 'balance'?" in office.heard[1].news[0]


def test_a_plan_has_only_the_agents_own_tools(office):
    run_through_timers(office.start(PLAN, "I cannot.", planning=True, tools=[office.balance]))
    assert "there is no tool 'transfer'" in office.heard[-1].news[0]


def test_the_model_hears_what_reviewers_did_to_the_plans_calls(office, cast):
    rest = call("submit_plan", plan={"steps": [STEPS[1] | {"when": "", "because": ""}]})
    task = run(office.start(PLAN, rest, "Paid.", planning=True, review_plan=False))
    decide(cast.reviewer, task, "send_back", comment="Give no reason")
    decide(cast.reviewer, run(task), "edit", args={"to": "birch"})
    decide(cast.second_reviewer, run(task))
    assert (run(task).result, office.paid) == ("Paid.", ["birch"])
    assert "paid: The reviewer's comment: Give no reason" in office.heard[1].news[0]
    assert 'paid: A reviewer changed the arguments to {"to": "birch"' in office.heard[2].news[0]


def test_a_plan_written_as_text_is_no_answer(office):
    task = run_through_timers(office.start('{"steps": [{"tool": "balance"}]}', PLAN, planning=True))
    assert pending(task).tool == "clerk.plan"
