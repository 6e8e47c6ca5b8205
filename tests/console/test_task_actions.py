import re

import pytest

from agentops import Money, Permanent
from agentops.console.views.task_actions import BUTTONS
from agentops.tasks.actions import Action
from tests.driving import Desk, Shop, begin, pending, raising, run, start
from tests.pages import open_page, open_task


def act(client, task, action, **form):
    return client.post(f"/tasks/{task.pk}/act/", {"action": action} | form, follow=True)


def offered(client, task):
    return re.findall(r'name="action" value="(\w+)"', client.get(f"/tasks/{task.pk}/").text)


def decide(client, task, decision, **form):
    request = pending(task)
    form |= {"decision": decision, "digest": request.digest}
    return client.post(f"/approvals/{request.pk}/", form)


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


def test_an_escalation_shows_what_was_tried_and_takes_a_result(web):
    desk = Desk(raising(Permanent("account closed")), category="internal")

    def flow(run):
        with run.escalating():
            return desk.pay(run)

    task = run(begin(flow))
    assert "account closed" in web.operator.get(f"/approvals/{pending(task).pk}/").text
    assert decide(web.operator, task, "supply").status_code == 422
    assert decide(web.operator, task, "retry", result="meant to supply").status_code == 422
    decide(web.operator, task, "supply", result="00123")
    assert run(task).result == "00123"


@pytest.mark.parametrize(
    ("form", "result"),
    [({"option": "1"}, "9.00 USD"), ({"option": "own", "result": " 1,200.50 usd"}, "1,200.50 USD")],
)
def test_a_question_takes_a_pick_or_an_amendment(web, form, result):
    options = [Money("5.00", "USD"), Money("9.00", "USD")]
    task = run(begin(lambda run: str(run.ask("Pay what?", options=options))))
    for unusable in ({}, {"option": "7"}, {"result": "12,50 USD"}, {"option": "1", "result": "7"}):
        assert decide(web.reviewer, task, "answer", **unusable).status_code == 422
    decide(web.reviewer, task, "answer", **form)
    assert run(task).result == result


@pytest.mark.parametrize("action", Action)
def test_every_action_has_a_button(action):
    assert action.value in BUTTONS
