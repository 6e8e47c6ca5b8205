import re

import pytest

from agentops import Permanent
from agentops.console.views.task_actions import BUTTONS
from agentops.tasks.actions import Action
from tests.driving import Desk, Shop, begin, raising, run, start
from tests.pages import open_page, open_task


def act(client, task, action, **form):
    return client.post(f"/tasks/{task.pk}/act/", {"action": action} | form, follow=True)


def offered(client, task):
    return re.findall(r'name="action" value="(\w+)"', client.get(f"/tasks/{task.pk}/").text)


@pytest.fixture
def shop():
    return Shop()


@pytest.fixture
def task(cast, shop):
    return run(begin(lambda run: [shop.buy("<b>a"), run.sleep(60)]))


def test_a_page_offers_only_the_legal_actions(web, task):
    assert offered(web.reviewer, task) == []
    assert offered(web.operator, task) == ["pause", "cancel", "abandon"]
    assert "Paused by operator: a look" in act(web.operator, task, "pause", reason="a look").text
    assert offered(web.operator, task) == ["resume", "cancel", "abandon"]
    act(web.operator, task, "cancel")
    assert offered(web.operator, run(task)) == []


def test_the_wrong_role_or_a_get_does_nothing(web, task):
    assert act(web.reviewer, task, "cancel").status_code == 403
    assert web.operator.get(f"/tasks/{task.pk}/act/", {"action": "cancel"}).status_code == 405
    assert run(task).waiting_for == "timer"


@pytest.mark.parametrize(("action", "label"), [("cancel", "Undone"), ("abandon", "Done")])
def test_the_page_says_what_became_of_each_effect(web, task, action, label):
    act(web.operator, task, action)
    page = open_task(web.auditor, run(task))
    assert page.words("#calls tr").startswith(f"{label} Buy <b>a")
    assert "What next" in page.words("#report")


def test_a_cancel_says_afterwards_too_what_stays(web, shop):
    task = run(begin(lambda run: [shop.buy("a"), run.commit(), shop.buy("b"), run.sleep(60)]))
    bulk = open_page(web.operator, f"/tasks/act/?action=cancel&task={task.pk}")
    assert "Buy a" in bulk.words("[data-forecast=stays]")
    assert "Buy b" in bulk.words("[data-forecast=undone]")
    page = open_task(web.operator, task).send(form="#do-cancel", action="cancel")
    assert (
        page.words("main > [role=status]") == "It is being cancelled. This stays in effect: Buy a."
    )


def test_a_double_submit_runs_it_again_once(web):
    desk = Desk(raising(Permanent()), category="internal")
    failed = run(start(desk.pay))
    assert offered(web.operator, failed) == ["rerun"]
    assert "Second run of" in act(web.operator, failed, "rerun").text
    assert "Nothing was done. It has been run again" in act(web.operator, failed, "rerun").text


@pytest.mark.parametrize("action", Action)
def test_every_action_has_a_button(action):
    assert action.value in BUTTONS
