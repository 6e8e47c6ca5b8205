"""A dry run shows what a task would do, and has no effect, asks nobody and disturbs nothing."""

from datetime import timedelta

import pytest
from django.core.exceptions import PermissionDenied, ValidationError

from agentops import Permanent, tool, workflow
from agentops.accounts.callers import THE_SERVER
from agentops.exceptions import Conflict
from agentops.guards import kill_switch
from agentops.guards.models import Breaker, Use
from agentops.health import figures
from agentops.tasks import call_descriptions, selectors
from agentops.tasks.models import Batch, Task
from agentops.tasks.rerun import Changes, rerun
from approvals.models import Approval
from audit.models import Event
from audit.now import now
from tests.agents.test_conversations import say, script, texts
from tests.driving import (
    Shop,
    begin,
    decide,
    fresh,
    pending,
    run,
    run_all,
    run_through_timers,
    set_policy,
    start,
    usd,
)
from tests.office import call, pay
from tests.pages import open_page, open_task
from tests.provider import Refuse, Say


def dry_run(task, by=THE_SERVER, **changes):
    return run_through_timers(rerun(by, task.pk, changes=Changes(dry_run=True, **changes)))


def last_step(task):
    return task.steps.latest("position")


@pytest.fixture
def paid(office, cast):
    """An agent's task that has read the balance and paid 90 USD, after an approval."""
    task = run(office.start(call("balance"), pay(), "Paid.", by=cast.agent))
    decide(cast.reviewer, task, comment="Fine.")
    return run(task)


def test_the_same_call_gets_its_recorded_result_and_is_not_made_again(office, paid):
    uses = Use.objects.filter(tool="transfer").count()
    dry = dry_run(paid, instructions="Pay at once.", model="openai-chat:other")
    assert (dry.state, dry.result) == ("completed", "Paid.")
    assert office.paid == ["acme"]
    assert Use.objects.filter(tool="transfer").count() == uses
    assert Approval.objects.count() == 1
    assert office.heard[-1].body["model"] == "other"
    assert office.heard[-1].instructions == "Pay at once."
    # The model reads what it read then, with the reviewer's comment and no word of a dry run.
    assert office.heard[-1].messages == office.heard[2].messages
    assert "would send it to review" in dry.steps.get(position=4).note


def test_another_call_is_judged_and_shown_and_ends_the_dry_run(office, paid):
    office.replies[1] = pay(amount="900")
    dry = dry_run(paid, from_step=3)
    assert dry.state == "cancelled"
    assert last_step(dry).summary == "Pay 900 USD to acme"
    assert "would send it to review" in last_step(dry).note
    assert office.paid == ["acme"]
    assert Approval.objects.count() == 1
    assert len(office.heard) == 4


def test_a_denied_call_fails_as_it_would_and_the_run_goes_on(office, paid):
    set_policy("rules: [{name: never, match: {tool: transfer}, then: deny}]")
    assert dry_run(paid).state == "completed"
    assert "Not run" in office.heard[-1].news[0]
    assert not Event.objects.filter(action="step.failed")


def test_the_payee_of_the_original_is_still_new_to_its_dry_run(office, paid):
    set_policy("rules: [{name: new, match: {tool: transfer, first_seen: to}, then: review}]")
    assert "First payment" in dry_run(paid).steps.get(position=4).note


def test_a_workflow_that_polls_does_not_go_on_for_ever(db):
    def poll(run):
        while True:
            run.sleep(25)

    flow = workflow(name="flow")(lambda run: None)
    task, flow.fn = run(start(flow)), poll
    assert last_step(dry_run(task)).position == 3


def test_nothing_takes_a_simulated_call_for_an_effect(office, paid, client, cast):
    for dry in (dry_run(paid), dry_run(paid, from_step=5)):
        assert call_descriptions.of_family(dry).calls == []
        assert dry.report["done"] == []
        events = Event.objects.filter(task=dry.pk)
        assert all(event.body["dry_run"] for event in events)
        assert not events.filter(tool="transfer").exclude(action="step.simulated")
        assert not events.exclude(amount=None)
        client.force_login(cast.reviewer.user)
        assert "Not made" in open_task(client, dry).words("#step-4")


def test_the_original_is_left_alone(office, cast):
    task = run(office.start(pay(), "Paid."))
    request = pending(task)
    assert dry_run(task).state == "cancelled"
    assert pending(task) == request
    decide(cast.reviewer, task)
    assert run(task).result == "Paid."


def test_a_failure_undoes_nothing(db):
    shop = Shop()
    task = run(start(shop.shop, items="hat scarf"))
    shop.shop.fn = lambda run, items: [shop.buy("hat"), failing()]

    @tool(effect="read")
    def failing() -> None:
        raise Permanent("no")

    assert dry_run(task, from_step=2).state == "failed"
    assert shop.log == ["hat", "scarf"]


def test_each_recorded_call_serves_once(db):
    shop = Shop()
    task = run(start(shop.shop, items="hat"))
    shop.shop.fn = lambda run, items: [shop.buy("hat"), shop.buy("hat")]
    dry = dry_run(task)
    assert [step.status for step in dry.steps.order_by("position")] == ["succeeded", "failed"]


def test_a_tool_that_is_not_made_runs_no_hook_and_reserves_nothing(db):
    checked = []
    shop = Shop(unique="item")
    shop.buy.check(lambda item: checked.append(item))
    task = run(start(shop.shop, items="hat"))
    shop.shop.fn = lambda run, items: [shop.buy("hat"), shop.buy("scarf")]
    dry = dry_run(task)
    assert checked == ["hat"]
    assert not dry.reservations.exists()
    assert not dry.repeats.exists()


def test_a_read_that_needs_a_review_is_not_run(db):
    read = []

    @tool(effect="read", sensitive=True)
    def salaries() -> None:
        read.append(True)

    assert dry_run(run(begin(lambda run: salaries()))).state == "cancelled"
    assert read == []


def test_a_read_that_fails_is_put_to_no_operator(db):
    @tool(effect="read")
    def look() -> None:
        raise Permanent("down")

    def flow(run):
        with run.escalating():
            look()

    dry = dry_run(run(begin(flow)))
    assert (dry.state, last_step(dry).kind) == ("cancelled", "escalation")
    assert not Approval.objects.filter(task=dry.pk)


def test_waits_children_and_batches_get_their_recorded_outcomes(desk, cast):
    shop = Shop()

    def flow(run):
        at = run.now()
        run.sleep(3600)
        answer = run.ask("Go on?")
        (child,) = run.join([run.spawn(shop.shop, {"items": "hat"})])
        lines = run.batch(desk.transfer, [{"to": "acme", "amount": usd(5)}])
        return [at.isoformat(), answer, child.result, lines[0].result]

    task = run_through_timers(begin(flow))
    decide(cast.second_reviewer, task, "answer", results=["Yes"])
    decide(cast.reviewer, run_all(task))
    task, counts = run_all(task), (Task.objects.count(), Approval.objects.count())
    for from_step in range(1, 7):
        dry = run(rerun(THE_SERVER, task.pk, changes=Changes(from_step, dry_run=True)))
        assert dry.result == task.result
    assert (Task.objects.filter(dry_run_of=None).count(), Approval.objects.count()) == counts
    assert (shop.log, desk.paid) == (["hat"], ["acme"])


@pytest.mark.parametrize("method", ["sleep", "ask", "wait_for", "spawn", "batch"])
def test_a_wait_that_the_original_never_had_ends_it(desk, method):
    arguments = {
        "sleep": [3600],
        "spawn": [desk.pay],
        "batch": [desk.transfer, [{"to": "acme", "amount": usd(5)}]],
    }
    flow = workflow(name="flow")(lambda run: None)
    task = run(start(flow))
    flow.fn = lambda run: getattr(run, method)(*arguments.get(method, ["it"]))
    dry = run_all(rerun(THE_SERVER, task.pk, changes=Changes(dry_run=True)))
    assert (dry.state, last_step(dry).tool) == ("cancelled", f"run.{method}")
    assert (Task.objects.count(), Approval.objects.count(), Batch.objects.count()) == (2, 0, 0)


def test_code_that_differs_in_the_copied_steps_fails_it_and_strands_nothing(db):
    shop = Shop()
    task = run(start(shop.shop, items="hat scarf"))
    shop.shop.fn = lambda run, items: [shop.buy("cap")]
    dry = dry_run(task, from_step=2)
    assert dry.state == "failed"
    assert "Step 1 was buy" in dry.error


def test_it_has_the_history_of_its_turn_and_is_no_turn_itself(office):
    script(office, "a", "b", "c", "dry", "d")
    _, second, _ = (run(say(prompt)) for prompt in "123")
    dry_run(second)
    assert texts(office.heard[-1]) == ["1", "a", "2"]
    run(say("4"))
    assert texts(office.heard[-1]) == ["1", "a", "2", "b", "3", "c", "4"]


def test_it_counts_for_no_breaker_and_no_figure(office, paid):
    office.troubles["broken"] = [Refuse(500)] * 4
    assert dry_run(paid, model="openai-chat:broken").state == "cancelled"
    assert not Breaker.objects.filter(failures__gt=0)
    selected = figures.selection(THE_SERVER.visible_teams)
    groups = figures.finished_task_groups(now() - timedelta(days=1), timedelta(days=9), selected)
    assert sum(group.tasks for group in groups) == 1


def test_the_kill_switch_holds_it(office, paid):
    kill_switch.trip(THE_SERVER, "Stop.")
    assert dry_run(paid).waiting_for == "kill_switch"


def test_only_an_operator_starts_one_and_its_submitter_never_sees_it(paid, cast):
    for caller in (cast.agent, cast.reviewer):
        with pytest.raises(PermissionDenied):
            dry_run(paid, by=caller)
    dry_run(paid, by=cast.operator)
    assert list(selectors.visible_tasks(cast.agent)) == [paid]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"from_step": 0}, "from 1 to 5"),
        ({"from_step": 6}, "from 1 to 5"),
        ({"model": "gpt-4o"}, "such as"),
        ({"model": ""}, "such as"),
        ({"model": "openai:" + "x" * 201}, "200 characters"),
        ({"instructions": "x" * 100_001}, "100,000"),
    ],
)
def test_changes_that_do_not_fit_are_refused(paid, changes, cause):
    with pytest.raises(ValidationError, match=cause):
        dry_run(paid, **changes)


def test_only_an_agent_takes_instructions_and_a_dry_run_is_not_run_again(desk):
    task = run(start(desk.pay))
    with pytest.raises(ValidationError, match="no agent"):
        dry_run(task, instructions="Pay less.")
    with pytest.raises(Conflict, match="It is a dry run"):
        rerun(THE_SERVER, dry_run(task).pk, changes=Changes(from_step=1))


def test_an_operator_tries_other_instructions_and_sees_both_runs(office, paid, client, cast):
    client.force_login(cast.operator.user)
    form = open_page(client, open_task(client, paid).link("#step-3 a[href*=again]"))
    assert form.values()["instructions"].strip() == "Pay bills."
    assert "step 4 (transfer) has been done" in form.words("#no-rerun")

    refused = form.send({"instructions": "Pay half.", "model": "gpt"}, action="dry_run")
    assert "Nothing was started" in refused.words("body")
    office.replies[1] = Say("Half is due.", pay(amount="45").calls)
    refused.send({"model": "openai-chat:gpt-4o"}, action="dry_run")
    dry = run_all(paid.dry_runs.get())
    assert dry.overrides == {"instructions": "Pay half."}

    page = open_page(client, f"/tasks/{dry.pk}/compare/")
    assert "-Pay bills. +Pay half." in page.words(".diff")
    assert "Pay 90 USD to acme" in page.words("tbody td:first-child")
    assert "Not made Pay 45 USD to acme" in page.words("tbody td:last-child")
    again = open_page(client, page.link("a[href*=again]"))
    assert again.values()["instructions"].strip() == "Pay half."


def test_the_api_starts_one_and_lists_it_only_when_asked(paid, api):
    body = {"from_step": 3, "dry_run": True, "instructions": "Pay half."}
    dry = api.operator.post(f"/tasks/{paid.pk}/rerun", body).json()
    assert (dry["dry_run"], dry["rerun_of"], dry["from_step"]) == (True, str(paid.pk), 3)
    run_all()
    steps = api.operator.get(f"/tasks/{dry['id']}/steps").json()["items"]
    assert [step["tool"] for step in steps if step["simulated"]] == ["transfer"]
    assert len(api.operator.get("/tasks").json()["items"]) == 1
    listed = api.operator.get(f"/tasks?dry_run_of={paid.pk}").json()["items"]
    assert [each["id"] for each in listed] == [dry["id"]]
    assert fresh(paid).state == "completed"


def test_a_test_can_try_other_instructions(engine, office):
    office.hire()
    engine.script(office.agent, {"balance": {}}, "500.")
    dry = engine.run(office.agent, prompt="How much?").rerun(dry_run=True, instructions="Be brief.")
    assert dry.result == "500."
    assert [request.instructions for request in dry.requests] == ["Be brief."] * 2
