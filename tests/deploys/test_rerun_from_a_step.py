"""Any task runs again from a step that an operator names, unless an effect could be repeated."""

from io import StringIO

import pytest
from django.core.management import CommandError, call_command

from agentops.accounts.callers import THE_SERVER
from agentops.exceptions import Conflict
from agentops.tasks import sent_events
from agentops.tasks.models import Task
from agentops.tasks.rerun import Changes, rerun
from agentops.web import call_warnings
from approvals.models import Approval
from tests.driving import Shop, begin, decide, fresh, pending, run, run_all, start
from tests.office import call, pay
from tests.pages import open_page
from tests.provider import Say


def again(task, from_step, by=THE_SERVER, **changes):
    return run_all(rerun(by, task.pk, changes=Changes(from_step, **changes)))


def test_a_waiting_agent_is_replaced_by_one_with_other_instructions(office, cast):
    task = run(office.start(call("balance"), pay(), "Paid.", by=cast.agent))
    old_request = pending(task)
    office.replies[1] = pay(amount="45")
    new = again(task, 3, by=cast.operator, instructions="Pay half.")
    assert fresh(task).state == "cancelled"
    assert Approval.objects.get(pk=old_request.pk).status == "withdrawn"
    assert cast.operator.user.pk in pending(new).makers
    assert call_warnings.texts_for(pending(new))[0].endswith("changed its instructions.")
    decide(cast.reviewer, new)
    assert run(new).result == "Paid."
    assert office.paid == ["acme"]
    assert [heard.instructions for heard in office.heard[2:]] == ["Pay half."] * 2


@pytest.mark.parametrize("from_step", [1, 2])
def test_it_is_refused_from_an_effect_or_before_it(db, from_step):
    shop = Shop()
    task = run(begin(lambda run: [run.now().year, shop.buy("hat"), run.now().year]))
    with pytest.raises(Conflict, match=r"step 2 .* has been done"):
        again(task, from_step)
    assert shop.log == ["hat"]


def test_what_a_completed_task_has_done_is_not_undone_by_its_rerun(db):
    shop, then = Shop(), []

    def flow(run):
        shop.buy("hat")
        run.now()
        return [shop.buy(item) for item in then]

    task = run(begin(flow))
    then += ["scarf", "unsold"]
    assert again(task, 2).state == "failed"
    assert shop.log == ["hat", "scarf", "-scarf"]


def test_a_task_is_run_again_for_real_only_once(db):
    task = run(begin(lambda run: run.now().year))
    again(task, 1)
    with pytest.raises(Conflict, match="run again already"):
        again(task, 1)


def test_an_event_that_a_dropped_step_took_is_delivered_again(db):
    task = run(begin(lambda run: run.wait_for("go")))
    sent_events.send(THE_SERVER, task.pk, "go", 7)
    assert again(run(task), 1).result == 7


def test_a_rerun_reads_its_copied_calls_as_the_original_did(office, cast):
    task = run(office.start(pay(), "Not paid."))
    decide(cast.reviewer, task, "send_back", comment="Too much.")
    again(run(task), 3)
    assert "Too much." in office.heard[-1].news[0]
    assert office.heard[-1].messages == office.heard[-2].messages


def test_the_console_offers_it_when_it_is_safe(office, client, cast):
    task = run(office.start(Say("First.")))
    client.force_login(cast.operator.user)
    page = open_page(client, f"/tasks/{task.pk}/steps/1/again/").send(action="rerun")
    assert "The second run" in page.words("thead")
    assert Task.objects.get(rerun_of=task).overrides == {}


def test_the_command_takes_the_same_options(desk):
    task, out = run(start(desk.pay)), StringIO()
    call_command("task", "rerun", str(task.pk), "--dry-run", "--from-step", "1", stdout=out)
    assert Task.objects.get(pk=out.getvalue().strip()).dry_run_of == task
    with pytest.raises(CommandError, match="only --workflow and --reason"):
        call_command("task", "rerun", "--waiting-for", "code", "--dry-run")
