import pytest
from django.core.exceptions import PermissionDenied
from django.core.management import CommandError, call_command

from agentops import Permanent
from agentops.accounts.callers import THE_SERVER
from agentops.health import alerts
from agentops.health.models import Alert
from agentops.notify import channels, notices
from agentops.notify.models import Notice
from agentops.testing.database import execute_without_triggers
from audit import sealing
from audit.models import Event
from audit.visibility import EVERYTHING
from tests.driving import advance, in_thread, nudge, run, start


def watch(after=0):
    advance(after)
    alerts.watch()
    return [(each.priority, each.kind) for each in alerts.open_alerts(EVERYTHING)]


def test_an_alert_is_sent_once_acknowledged_and_resolves_by_itself(history, cast, client):
    channels.add(THE_SERVER, "pager", "http://127.0.0.1/hook", is_webhook=True, topics=["alerts"])
    task = history.stranded()
    for each in [in_thread(alerts.watch) for _ in range(4)]:
        each.result(60)
    assert watch(5) == [("P0", "unrestorable")]
    client.force_login(cast.operator.user)
    assert "cannot be restored" in client.get("/approvals/").text
    with pytest.raises(PermissionDenied):
        alerts.acknowledge(cast.reviewer, Alert.objects.get().pk)
    client.post(f"/controls/alerts/{Alert.objects.get().pk}/")
    assert alerts.acknowledge(cast.maker, Alert.objects.get().pk).acknowledged_by == "operator"
    assert "cannot be restored" not in client.get("/approvals/").text
    nudge(task)
    assert (watch(30), watch(31)) == ([("P0", "unrestorable")], [])
    notices.queue(list(Event.objects.all()))
    assert [each.text.partition(":")[0] for each in Notice.objects.order_by("created_at")] == [
        "P0",
        "Resolved",
    ]
    assert "cannot be restored" in client.get("/controls/alerts/").text


def test_a_failed_verification_stands_until_one_passes(cast):
    sealing.seal()
    execute_without_triggers("UPDATE audit_event SET actor = actor || '!'")
    with pytest.raises(CommandError):
        call_command("audit", "verify")
    assert watch(3600) == [("P0", "verification")]
    execute_without_triggers("UPDATE audit_event SET actor = rtrim(actor, '!')")
    call_command("audit", "verify")
    assert watch(61) == []


def test_success_under_nine_in_ten_needs_ten_tasks(history):
    history.badly()
    history.well(8)
    assert watch() == []
    history.well()
    assert watch() == []
    history.badly()
    assert (watch(), watch(3700)) == ([("P1", "task_success")], [])


def test_rescues_over_one_in_ten(history):
    history.well(9)
    history.rescued()
    for _ in range(3):
        history.reviewed("reject", after=0)
    assert watch() == []
    history.rescued()
    assert watch() == [("P2", "rescued")]


def test_due_work_that_nobody_takes(history):
    task = start(history.job, how="plain")
    assert (watch(50), watch(11)) == ([], [("P1", "untaken")])
    run(task)
    assert watch(61) == []


def test_tasks_that_still_wait_for_their_rescue_count(history):
    history.well(8)
    for _ in range(2):
        history.went(Permanent("no"), how="escalating")
    assert watch() == [("P2", "rescued")]
