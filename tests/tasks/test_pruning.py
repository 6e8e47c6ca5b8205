import pytest

from agentops import workflow
from agentops.tasks.models import Attempt, Step
from agentops.tasks.pruning import prune
from approvals.models import Approval
from tests.driving import (
    Desk,
    Shop,
    advance,
    begin,
    decide,
    event_names,
    fresh,
    run,
    run_all,
    start,
)

pytestmark = pytest.mark.usefixtures("db")
DAY = 86400


def test_checkpoints_go_after_seven_days_and_the_summary_and_trail_stay():
    task = run(start(Shop().shop, items="a unsold"))
    trail = event_names(task)
    advance(6 * DAY)
    prune()
    assert Step.objects.count() == 3
    advance(1.1 * DAY)
    prune()
    prune()
    assert (Step.objects.count(), Attempt.objects.count()) == (0, 0)
    assert (fresh(task).report, fresh(task).state) == (task.report, "rolled_back")
    assert event_names(task) == [*trail, "task.pruned"]


def test_the_time_is_settable(settings):
    settings.AGENTOPS_CHECKPOINT_DAYS = 0.5
    task = run(start(Shop().shop, items="a"))
    advance(0.6 * DAY)
    prune()
    assert fresh(task).pruned_at


def test_a_family_keeps_its_checkpoints_while_any_of_it_may_need_them():
    shop = Shop()
    sleeper = workflow(name="sleeper")(lambda run: run.sleep(20 * DAY))
    run_all(
        begin(
            lambda run: [
                run.join([run.spawn(shop.shop, {"items": "a"})]),
                run.sleep(10 * DAY),
                run.spawn(sleeper).id,
            ]
        )
    )
    for days, steps in [(9, 4), (2, 6), (10, 6), (11, 6), (8, 0)]:
        advance(days * DAY)
        run_all()
        prune()
        assert Step.objects.count() == steps


def test_the_pages_of_a_pruned_task_still_open(cast, client):
    task = run(start(Desk().pay))
    decide(cast.reviewer, task)
    run(task)
    advance(8 * DAY)
    prune()
    client.force_login(cast.auditor.user)
    for page in (f"/tasks/{task.pk}/", f"/approvals/{Approval.objects.get().pk}/"):
        assert "pruned" in client.get(page).text
        assert "Pay 90 USD to acme" in client.get(page).text
