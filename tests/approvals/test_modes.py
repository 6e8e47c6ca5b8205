import pytest
from django.core.exceptions import PermissionDenied

from agentops.guards import change_requests, kill_switch
from agentops.guards.policy import versions
from agentops.tasks import heartbeats
from audit.models import Event
from tests.driving import Desk, decide, nudge, pending, run, set_policy, start, usd


def test_auto_approve_is_recorded_and_passes_no_denial(db, settings):
    settings.AGENTOPS_AUTO_APPROVE = True
    set_policy("rules: [{name: r, match: {amount_over: 99 USD}, then: deny}]")
    desk = Desk()
    assert [run(start(desk.pay, amount=usd(n))).state for n in (1, 100)] == ["completed", "failed"]
    for action in ("approval.approved", "attempt.started"):
        assert Event.objects.get(action=action).body["auto_approved"]


def test_an_automatic_approval_is_void_once_the_setting_is_off(cast, settings):
    settings.AGENTOPS_AUTO_APPROVE = True
    kill_switch.trip(cast.operator, "drill")
    task = run(start(Desk().pay))
    settings.AGENTOPS_AUTO_APPROVE = False
    kill_switch.release(cast.operator.actor, "over")
    assert nudge(task).waiting_for == "approval"


def test_every_page_says_so_even_if_only_a_worker_has_the_setting(cast, client, settings):
    client.force_login(cast.auditor.user)
    assert "Auto-approve is on" not in client.get("/").text
    settings.AGENTOPS_AUTO_APPROVE = True
    heartbeats.beat("worker")
    settings.AGENTOPS_AUTO_APPROVE, settings.AGENTOPS_SINGLE_PERSON = False, True
    for page in ("/", "/audit/", "/nothing/"):
        text = client.get(page).text
        assert ("Auto-approve is on" in text, "Single-person mode is on" in text) == (True, True)


def test_a_single_person_checks_their_own_tasks_and_changes(cast, settings):
    settings.AGENTOPS_SINGLE_PERSON = True
    task = run(start(Desk().pay, cast.maker))
    submitted = Event.objects.get(action="task.submitted")
    assert (submitted.actor, submitted.body["single_person"]) == ("maker", True)
    decide(cast.maker, task, "edit", args={"to": "north"})
    decide(cast.maker, task)
    assert (run(task).state, task.submitted_by.username) == ("completed", "agentops-service")

    kill_switch.trip(cast.maker, "drill")
    assert (
        change_requests.request_release(cast.maker, "over")
        is change_requests.propose_policy(cast.maker, "{}", "so")
        is None
    )
    assert (kill_switch.current(), versions.current().number) == (None, 1)
    for action in ("kill_switch.released", "policy.applied"):
        assert Event.objects.get(action=action).body["single_person"]


def test_a_task_from_before_single_person_mode_keeps_its_maker(cast, settings):
    task = run(start(Desk().pay, cast.maker))
    settings.AGENTOPS_SINGLE_PERSON = True
    with pytest.raises(PermissionDenied, match="maker"):
        decide(cast.maker, task)
    assert pending(task)
