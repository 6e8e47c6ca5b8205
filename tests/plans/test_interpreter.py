from io import StringIO

import pytest
from django.core.exceptions import ValidationError
from django.core.management import CommandError, call_command

from agentops import tool
from agentops.accounts.callers import THE_SERVER
from agentops.agents.plans import progress
from agentops.sdk import registry
from agentops.tasks import actions
from agentops.tasks.models import Task
from tests.driving import advance, decide, fresh, nudge, pending, run, run_through_timers
from tests.plans.conftest import start_plan

PAYMENT = """
    steps:
      - {id: invoice, tool: fetch_invoice, args: {number: $input.number}}
      - id: receipt
        tool: transfer
        args: {to: $invoice.account, amount: $invoice.total}
      - tool: echo
        args:
          value: $receipt is $$${invoice.total} for $invoice.lines[0].
"""

pytestmark = pytest.mark.usefixtures("db")


def statuses(task):
    return [row.status for row in progress.for_task(fresh(task)).rows]


def test_a_plan_passes_results_on_and_its_calls_pass_the_gate(tools, cast):
    task = run(start_plan(PAYMENT, number="INV-1"))
    assert pending(task).summary == "Pay 90 USD to acme"
    assert statuses(task) == ["done", "current", "remaining"]
    decide(cast.reviewer, task)
    assert run(task).result == "receipt-1 is $90 USD for tea."


def test_nothing_runs_if_a_later_step_is_wrong(tools):
    with pytest.raises(ValidationError, match="Line 3"):
        start_plan("steps:\n- tool: poll\n- tool: pol")
    assert not Task.objects.exists()


def test_what_is_filled_in_is_not_read_for_references(tools):
    source = "steps: [{tool: echo, args: {value: $input.a}}, {tool: echo, args: {value: x $echo}}]"
    assert run(start_plan(source, a="$input.secret", secret="s")).result == "x $input.secret"


def test_a_step_that_needs_a_skipped_one_is_skipped_too(tools):
    source = """
        steps:
          - {id: first, tool: poll, when: input.wanted}
          - {id: second, tool: echo, args: {value: $first.count}}
          - {id: third, tool: echo, args: {value: 3}, when: second == 1}
          - {id: fourth, tool: echo, args: {value: 4}}
        result: [$third, $fourth]
    """
    task = run(start_plan(source, wanted=False))
    assert (task.result, task.degraded, tools.polls) == ([None, 4], [], [])
    assert statuses(task) == ["skipped", "skipped", "skipped", "done"]
    assert run(start_plan(source, wanted=True)).result == [3, 4]


def test_an_optional_step_that_fails_degrades_the_task(tools):
    source = """
        steps:
          - {id: invoice, tool: fetch_invoice, args: {number: lost}, optional: true}
          - {tool: echo, args: {value: $invoice.total}}
          - {tool: poll}
    """
    task = run(start_plan(source))
    assert (task.state, statuses(task)) == ("completed", ["skipped", "skipped", "done"])
    assert "no such invoice" in task.degraded[0]


@pytest.mark.parametrize(
    ("step", "cause"),
    [
        ("{tool: buy, args: {item: unsold}}", "not for sale"),
        ("{tool: echo, args: {value: $poll.total}}", "there is no poll.total"),
        ("{tool: echo, args: {value: 1}, when: poll.total > 1}", "could not be evaluated"),
        ("{tool: buy, args: {item: $poll}}", "InvalidArguments"),
    ],
)
def test_a_step_that_fails_rolls_the_plan_back(tools, step, cause):
    source = f"steps: [{{tool: buy, args: {{item: tea}}}}, {{tool: poll}}, {step}, {{tool: poll}}]"
    task = run(start_plan(source))
    assert (task.state, tools.shop.log) == ("rolled_back", ["tea", "-tea"])
    assert cause in task.error
    assert statuses(task) == ["undone", "done", "failed", "not_run"]


def test_a_step_repeats_at_its_interval_until_its_condition_holds(tools):
    task = run(start_plan("steps: [{tool: poll, repeat: {until: poll.count == 3, every: 1h}}]"))
    advance(3590)
    assert (nudge(task).waiting_for, tools.polls, statuses(task)) == ("timer", [1], ["current"])
    assert (run_through_timers(task).result, statuses(task)) == ({"count": 3}, ["done"])


def test_repeating_has_a_bound(tools):
    source = "steps: [{tool: poll, repeat: {until: poll.count < 0, every: 5s, at_most: 4}}]"
    task = run_through_timers(start_plan(source))
    assert (task.state, len(tools.polls), statuses(task)) == ("failed", 4, ["failed"])


def test_a_task_waits_for_a_tool_that_a_deploy_took_away(tools, cast):
    task = run(start_plan(PAYMENT, number="INV-1"))
    echo = registry.tools.pop("echo")
    decide(cast.reviewer, task)
    assert run(task).waiting_for == "code"
    registry.tools["echo"] = echo
    assert (nudge(task).state, tools.paid) == ("completed", ["acme"])


def test_the_command_stores_the_plan_and_not_its_file(tools, tmp_path):
    file, out = tmp_path / "plan.yaml", StringIO()
    file.write_text("steps: [{tool: echo, args: {value: $input.word}}]")
    flags = ["--plan", str(file), "--input", '{"word": "hello"}']
    call_command("submit", *flags, "--check", stdout=out)
    assert (out.getvalue(), Task.objects.count()) == ("It is valid.\n", 0)
    call_command("submit", *flags, stdout=out)
    file.write_bytes(b"\n# caf\xe9")
    assert run(Task.objects.get()).result == "hello"
    with pytest.raises(CommandError, match="Line 2: this is not UTF-8"):
        call_command("submit", *flags)


def test_plans_that_fail_do_not_hold_other_plans(tools):
    for _ in range(6):
        assert run(start_plan("steps: [{tool: buy, args: {item: unsold}}]")).state == "failed"
    assert run(start_plan("steps: [{tool: poll}]")).state == "completed"


def test_a_task_waits_for_code_when_a_deploy_renames_an_argument(tools, cast):
    task = run(start_plan(PAYMENT, number="INV-1"))
    del registry.tools["echo"]
    tool(name="echo", effect="read")(lambda text: text)
    decide(cast.reviewer, task)
    assert "no longer fits echo" in run(task).waiting_note


def test_an_amount_may_be_put_together_from_text(tools):
    source = "steps: [{tool: transfer, args: {to: $input.sum USD, amount: $input.sum USD}}]"
    assert pending(run(start_plan(source, sum="25"))).summary == "Pay 25 USD to 25 USD"


def test_a_cancelled_step_has_not_failed(tools):
    task = run(start_plan(PAYMENT, number="INV-1"))
    actions.cancel(THE_SERVER, task.pk)
    assert statuses(run(task)) == ["done", "stopped", "not_run"]
