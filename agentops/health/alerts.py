"""The clock opens an alert when its cause appears, and resolves it when that has stayed away."""

from collections.abc import Iterator
from datetime import timedelta

from django.db import connection, transaction
from django.db.models import QuerySet
from django.http import Http404

from agentops.accounts.callers import Caller, Permission
from agentops.health import figures, parts
from agentops.health.models import Alert
from agentops.sdk.durations import spoken
from agentops.tasks.models import Task, WaitingFor
from audit import trail
from audit.actors import SYSTEM, Actor
from audit.models import VERDICTS, Event
from audit.now import Now, now

WATCH_SECONDS = 5
WINDOW = timedelta(hours=1)
# With fewer, one failure would be under 90%.
MIN_TASKS = 10
MIN_SUCCESS, MAX_RESCUES = 0.9, 0.1
# So that a figure which wavers at its bound is one alert, and not many.
CALM = timedelta(minutes=1)


def still_open() -> QuerySet[Alert]:
    return Alert.objects.filter(resolved_at=None).order_by("priority", "opened_at")


def watch() -> None:
    causes = list(_causes())
    with transaction.atomic(), connection.cursor() as cursor:
        # Several clocks may run.
        cursor.execute("SELECT pg_advisory_xact_lock(hashtext('agentops.alerts'))")
        for alert in causes:
            if not still_open().filter(kind=alert.kind).update(seen_at=Now(), text=alert.text):
                alert.save()
                _record("opened", alert)
        for alert in still_open().filter(seen_at__lt=Now() - CALM):
            Alert.objects.filter(pk=alert.pk).update(resolved_at=Now())
            _record("resolved", alert)


@transaction.atomic
def acknowledge(caller: Caller, id: int) -> Alert:
    """Says that someone is on it. A second time changes nothing."""
    caller.require(Permission.OPERATE)
    if (alert := Alert.objects.select_for_update().filter(pk=id).first()) is None:
        raise Http404("There is no such alert.")
    if not alert.acknowledged_at:
        alert.acknowledged_by, alert.acknowledged_at = caller.actor.name, now()
        alert.save(update_fields=["acknowledged_by", "acknowledged_at"])
        _record("acknowledged", alert, caller.actor)
    return alert


def _causes() -> Iterator[Alert]:
    if stuck := Task.objects.filter(waiting_for=WaitingFor.CODE).count():
        text = f"Tasks whose checkpoints cannot be restored under this code: {stuck:,}."
        yield Alert(kind="unrestorable", priority="P0", text=text, path="/tasks/?waiting_for=code")
    verdict = Event.objects.filter(action__in=VERDICTS).order_by("at").last()
    if verdict and verdict.action == "audit.verification_failed":
        text, path = "The audit trail failed its last verification.", f"/audit/events/{verdict.pk}/"
        yield Alert(kind="verification", priority="P0", text=text, path=path)
    if (age := parts.due_age()) > parts.MAX_DUE_AGE:
        text = f"Work has been due for {spoken(age)}, and no worker has taken it."
        yield Alert(kind="untaken", priority="P1", text=text, path="/controls/")
    read = {each.figure: each for each in figures.readings(figures.groups(now() - WINDOW, WINDOW))}
    success, rescues = read[figures.SUCCESS], read[figures.RESCUES]
    if success.among >= MIN_TASKS and (success.value or 0) < MIN_SUCCESS:
        yield _of_figure("P1", success)
    if rescues.among >= MIN_TASKS and (rescues.value or 0) > MAX_RESCUES:
        yield _of_figure("P2", rescues)


def _of_figure(priority: str, reading: figures.Reading) -> Alert:
    figure = reading.figure
    text = f"{figure.label}: {reading} of the last hour's {reading.among:,} tasks."
    path = f"/tasks/?{figure.tasks}&range=1h"
    return Alert(kind=figure.name, priority=priority, text=text, path=path)


def _record(verb: str, alert: Alert, actor: Actor = SYSTEM) -> None:
    body = {"alert": alert.pk, "kind": alert.kind, "priority": alert.priority}
    trail.append(f"alert.{verb}", actor, body | {"summary": alert.text})
