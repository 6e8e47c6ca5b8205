"""Opens an alert when its cause appears, and resolves it when the cause has stayed away.

The clock calls `watch` every few seconds, as long as `watch_condition` is met. For each check:

1. The check yields an unsaved alert for each cause that it finds.
2. If an alert of that kind is open, it is marked as seen again. Otherwise the new one is opened.
3. Each of the check's open alerts that has not been seen for a while is resolved.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import timedelta
from functools import partial

from django.contrib.postgres.aggregates import ArrayAgg
from django.db import transaction
from django.db.models import Count, Q, QuerySet
from django.utils.translation import gettext

from agentops.accounts import teams
from agentops.accounts.callers import Caller, Permission
from agentops.db import advisory_locks
from agentops.exceptions import NotFound
from agentops.health import figures, readiness
from agentops.health.models import Alert
from agentops.health.wording import AlertText
from agentops.tasks import hosts, jobs
from agentops.tasks.job_conditions import NOW, Condition
from agentops.tasks.models import HostCall, HostCallStatus, JobFailure, Task, WaitingFor
from audit import messages, phrases, trail
from audit.actors import SYSTEM, Actor
from audit.models import Event
from audit.now import Now, now
from audit.trail import Listener
from audit.verification.state import current_status
from audit.visibility import EVERYTHING, NO_TEAM, Visibility, team_field

WATCH_SECONDS = 5
WINDOW = timedelta(hours=1)
# With fewer tasks, a single failure would bring success under MIN_SUCCESS.
MIN_TASKS = 10
MIN_SUCCESS = 0.9
MAX_RESCUES = 0.1
# Without this wait, a figure that goes back and forth over its bound would open many alerts.
RESOLVE_AFTER = timedelta(minutes=1)


@dataclass(frozen=True)
class Check:
    """One way of looking for trouble."""

    name: str
    # The kinds of alert that it opens and resolves. An alert may add ":" and a subject to its kind.
    kinds: tuple[str, ...]
    find: Callable[[], Iterable[Alert]]


def open_alerts(visible: Visibility) -> QuerySet[Alert]:
    """Return these teams' alerts that are not resolved, the most urgent first."""
    return Alert.objects.filter(visible.condition(), resolved_at=None).order_by(
        "priority", "opened_at"
    )


def watch(more: Iterable[Check] = (), listener: Listener = lambda events: None) -> None:
    """Run every check, and open, renew or resolve its alerts.

    A check that fails resolves nothing, because its cause may well be there still. The listener
    gets each event at once, since the jobs that seal and announce events may be the failing ones.
    """
    checks = [
        Check("background jobs", ("job",), _failing_jobs),
        Check("tasks that wait for code", ("unrestorable",), _unrestorable_tasks),
        Check("the trail's verification", ("verification",), _failed_verification),
        Check("work that is due", ("untaken",), _untaken_work),
        Check("the hosts", ("host",), _unserved_calls),
        Check("the figures", (figures.SUCCESS.name, figures.RESCUES.name), _bad_figures),
        *more,
    ]
    open_kinds = list(open_alerts(EVERYTHING).values_list("kind", flat=True))

    def run(check: Check) -> None:
        own_kinds = [kind for kind in open_kinds if kind.partition(":")[0] in check.kinds]
        causes = list(check.find())
        if causes or own_kinds:
            _open_and_resolve(causes, own_kinds, listener)

    jobs.handle_each({f"the check of {check.name}": partial(run, check) for check in checks})


def watch_condition(more_changes: str) -> Condition:
    """Return when `watch` may find something. A new check's cause has to be covered here.

    `more_changes` is an SQL value that changes when one of the further checks may have a cause.
    """
    is_true = f"""
        EXISTS (SELECT FROM health_alert WHERE resolved_at IS NULL)
        OR EXISTS (SELECT FROM tasks_jobfailure WHERE expires_at > {NOW})
        OR EXISTS (
            SELECT FROM tasks_task WHERE waiting_for IN ('{WaitingFor.CODE}', '{WaitingFor.HOST}')
        )
        OR (SELECT least(min(wake_at), min(lease_expires_at)) FROM tasks_task)
            < {NOW} - interval '{readiness.MAX_DUE_AGE.total_seconds()} seconds'
        OR EXISTS (SELECT FROM audit_pending)
    """
    # The verification's result and the figures change with an event, pending or sealed. The
    # figures also change when their oldest task leaves the window.
    changes = f"""
        (SELECT max(size) FROM audit_seal),
        (
            SELECT min(finished_at) FROM tasks_task
            WHERE finished_at >= {NOW} - interval '{WINDOW.total_seconds()} seconds'
        ),
        ({more_changes})
    """
    return Condition(is_true, changes)


def job_alert_kind(failure: JobFailure) -> str:
    """Return the kind of the alert on this job. All processes that run the job share it."""
    return f"job:{failure.job}"


def failing_channels_check(failing: Callable[[], Mapping[str, str]]) -> Check:
    """Return the check that alerts on channels. `failing` gives each one's name and team."""

    def find() -> Iterator[Alert]:
        for name, team in failing().items():
            text = AlertText.ALERT_CHANNEL(channel=name)
            path = "/controls/notifications/?failed"
            yield Alert(kind=f"channel:{name}", team=team, priority="P2", text=text, path=path)

    return Check("notification channels", ("channel",), find)


@transaction.atomic
def acknowledge(caller: Caller, id: int) -> Alert:
    """Record that someone is dealing with the alert. A second time changes nothing."""
    caller.require(Permission.OPERATE)
    own = Alert.objects.filter(caller.own_teams.condition())
    if (alert := own.select_for_update().filter(pk=id).first()) is None:
        raise NotFound(gettext("There is no such alert."))
    if not alert.acknowledged_at:
        alert.acknowledged_by, alert.acknowledged_at = caller.actor.name, now()
        alert.save(update_fields=["acknowledged_by", "acknowledged_at"])
        _record("acknowledged", alert, caller.actor)
    return alert


@transaction.atomic
def _open_and_resolve(causes: list[Alert], own_kinds: list[str], listener: Listener) -> None:
    jobs.limit_lock_waits()
    # Several clocks may run.
    advisory_locks.acquire("agentops.alerts")
    event_ids, still_open = [], open_alerts(EVERYTHING)
    for alert in causes:
        if not still_open.filter(kind=alert.kind).update(seen_at=Now(), text=alert.text):
            alert.save()
            event_ids.append(_record("opened", alert))
    for alert in still_open.filter(kind__in=own_kinds, seen_at__lt=Now() - RESOLVE_AFTER):
        Alert.objects.filter(pk=alert.pk).update(resolved_at=Now())
        event_ids.append(_record("resolved", alert))
    if event_ids:
        # The alert is stored even if the listener fails. The events reach it again once sealed.
        transaction.on_commit(
            lambda: listener(list(Event.objects.filter(pk__in=event_ids))), robust=True
        )


def _failing_jobs() -> Iterator[Alert]:
    for failure in jobs.current_failures():
        # Every team reads this alert.
        text = str(failure.without_details() if teams.current() else failure)
        yield Alert(kind=job_alert_kind(failure), priority="P1", text=text, path="/controls/#jobs")


def _unrestorable_tasks() -> Iterator[Alert]:
    waiting = Task.objects.filter(waiting_for=WaitingFor.CODE)
    for team, stuck in waiting.values_list("team").annotate(Count("pk")):
        text = AlertText.ALERT_UNRESTORABLE(count=f"{stuck:,}")
        yield _about_tasks(team, "unrestorable", "P0", text, "waiting_for=code")


def _failed_verification() -> Iterator[Alert]:
    if current_status().has_failed:
        text = AlertText.ALERT_VERIFICATION()
        yield Alert(kind="verification", priority="P0", text=text, path="/audit/")


def _untaken_work() -> Iterator[Alert]:
    if (age := readiness.due_age()) > readiness.MAX_DUE_AGE:
        text = AlertText.ALERT_UNTAKEN(age=phrases.duration_message(age))
        yield Alert(kind="untaken", priority="P1", text=text, path="/controls/")


def _unserved_calls() -> Iterator[Alert]:
    offered = HostCall.objects.filter(
        status=HostCallStatus.OFFERED, task__waiting_for=WaitingFor.HOST
    )
    # A host that restarts is back within this time.
    waiting = offered.filter(offered_at__lt=Now() - hosts.ALIVE_FOR)
    totals = {"count": Count("pk"), "functions": ArrayAgg("function", distinct=True)}
    rows = waiting.values_list("host", "task__team").annotate(**totals)
    for host, team, count, functions in rows:
        if why := hosts.why_unserved(host, functions):
            text = AlertText.ALERT_HOST(cause=why, count=f"{count:,}")
            yield _about_tasks(team, f"host:{host}", "P1", text, "waiting_for=host")


def _bad_figures() -> Iterator[Alert]:
    since = now() - WINDOW
    # Each team has its own figures, so that a large team's successes hide no small team's failures.
    for team in (NO_TEAM, *teams.current().by_name):
        groups = figures.finished_task_groups(since, WINDOW, Q(team=team))
        readings = {reading.figure: reading for reading in figures.readings(groups, Q(team=team))}
        success, rescues = readings[figures.SUCCESS], readings[figures.RESCUES]
        if success.among >= MIN_TASKS and (success.value or 0) < MIN_SUCCESS:
            yield _figure_alert(team, "P1", success)
        if rescues.among >= MIN_TASKS and (rescues.value or 0) > MAX_RESCUES:
            yield _figure_alert(team, "P2", rescues)


def _figure_alert(team: str, priority: str, reading: figures.Reading) -> Alert:
    figure = reading.figure
    text = AlertText.ALERT_FIGURE(figure=figure.label, value=reading, count=f"{reading.among:,}")
    return _about_tasks(team, figure.name, priority, text, f"outcome={figure.outcome}&range=1h")


def _about_tasks(team: str, kind: str, priority: str, text: str, filters: str) -> Alert:
    """Return an alert about one team's tasks, which these filters of the task list find."""
    if team:
        kind, filters = f"{kind}:{team}", f"{filters}&team={team}"
        text = AlertText.ALERT_OF_TEAM(alert=text, team=team)
    return Alert(kind=kind, team=team, priority=priority, text=text, path=f"/tasks/?{filters}")


def _record(verb: str, alert: Alert, actor: Actor = SYSTEM) -> int:
    body = {"alert": alert.pk, "kind": alert.kind, "priority": alert.priority}
    body |= {"summary": alert.text} | messages.message_field("summary", alert.text)
    return trail.append(f"alert.{verb}", actor, body | team_field(alert.team))
