"""A form that is posted after its session has ended."""

import pytest
from django.test import Client

from agentops.accounts import users
from agentops.accounts.callers import THE_SERVER
from agentops.guards import kill_switch
from agentops.guards.models import PolicyVersion
from agentops.tasks.models import Task
from approvals.models import Approval
from tests.driving import fresh, pending, run, start
from tests.pages import open_page, open_request, open_task

PASSWORD = "a long enough password"


@pytest.fixture
def client(cast):
    users.add(THE_SERVER, "ana", ["reviewer", "operator", "admin"], password=PASSWORD)
    client = Client(enforce_csrf_checks=True)
    sign_in(open_page(client, "/sign-in/"))
    return client


def sign_in(page):
    return page.send(username="ana", password=PASSWORD)


def end_session(client):
    del client.cookies["agentops_session"]


def test_a_halt_says_that_it_did_not_happen_and_its_dialog_comes_back(client):
    page = open_page(client, "/tasks/?state=waiting")
    end_session(client)
    asked = page.send(form="#trip", reason="duplicates at the bank")
    assert "Not halted." in asked.words()
    back = sign_in(asked)
    assert kill_switch.current() is None
    assert back.address == "/tasks/?state=waiting"
    assert "Not halted." in back.words()
    assert back.has("[data-reopen][popovertarget=trip]")
    back.send(form="#trip")
    assert kill_switch.current().reason == "duplicates at the bank"


def test_a_decision_comes_back_with_its_comment_and_its_edit(client, desk):
    task = run(start(desk.pay))
    page = open_request(client, task)
    end_session(client)
    typed = {"comment": "The order says 9", "args.amount": "9"}
    back = sign_in(page.send(typed, decision="edit"))
    assert "Nothing was decided." in back.words()
    assert typed.items() <= back.values().items()
    assert pending(task).args["amount"]["amount"] == "90"


def test_nothing_that_comes_back_is_carried_out_by_itself(client, desk):
    task = run(start(desk.pay))
    forms = [
        (open_task(client, task), {"form": "#do-cancel", "action": "cancel", "reason": "mine"}),
        (open_page(client, "/tasks/new/?workflow=pay"), {"input.to": "mine"}),
        (
            open_page(client, "/controls/policy/edit/"),
            {"action": "propose", "source": "{}", "reason": "mine"},
        ),
        (open_page(client, f"/approvals/reject/?approval={pending(task).pk}"), {"comment": "mine"}),
        (
            open_page(client, f"/tasks/act/?action=pause&task={task.pk}"),
            {"action": "pause", "reason": "mine"},
        ),
    ]
    for page, typed in forms:
        page = open_page(client, page.address)
        end_session(client)
        back = sign_in(page.send(**typed))
        assert "mine" in back.values(typed.get("form", "main form[method=post]")).values()
    assert Task.objects.count() == 1
    assert not fresh(task).ending
    assert not fresh(task).pause
    assert Approval.objects.get().is_pending
    assert not PolicyVersion.objects.exists()


def test_a_get_with_the_fields_of_a_confirmation_does_nothing(client, desk):
    task = run(start(desk.pay))
    client.get("/tasks/act/", {"action": "pause", "task": task.pk, "confirmed": "yes"})
    chosen = f"{pending(task).pk} {pending(task).digest}"
    client.get("/approvals/reject/", {"approval": chosen, "confirmed": "yes", "comment": "no"})
    assert not fresh(task).pause
    assert pending(task)


def test_a_page_from_before_a_new_sign_in_gets_its_form_back_too(client):
    page = open_page(client, "/")
    end_session(client)
    sign_in(open_page(client, "/sign-in/"))
    back = page.send(form="#trip", reason="duplicates")
    assert "Not halted." in back.words()
    assert back.values("#trip")["reason"] == "duplicates"
    assert kill_switch.current() is None


@pytest.mark.parametrize(
    "referrer", ["https://other.example/", "http://testserver//other.example/"]
)
def test_a_post_from_another_site_leaves_nothing_behind(client, referrer):
    answer = client.post("/controls/trip/", {"reason": "theirs"}, headers={"Referer": referrer})
    assert answer.status_code == 403
    assert "theirs" not in client.get("/").text


def test_a_password_is_never_kept(client):
    page = open_page(client, "/people/")
    end_session(client)
    page.send(name="bo", password="bo's own secret")
    assert "secret" not in str(dict(client.session))


def test_a_refresh_in_another_tab_does_not_take_the_form(client):
    page = open_page(client, "/")
    end_session(client)
    asked = page.send(form="#trip", reason="duplicates")
    client.post(asked.address, asked.values() | {"username": "ana", "password": PASSWORD})
    client.get("/", headers={"HX-Request": "true"})
    assert open_page(client, "/").values("#trip")["reason"] == "duplicates"
