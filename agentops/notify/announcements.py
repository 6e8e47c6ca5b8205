"""Says what an event means to a channel's readers, in the active language.

The words come from the trail, so they are already redacted.
"""

from dataclasses import dataclass
from datetime import timedelta

from django.urls import reverse
from django.utils.translation import gettext, gettext_lazy, pgettext_lazy

from agentops.guards.models import Scope, scope_name
from agentops.guards.sensitive_tools import is_sensitive
from agentops.notify.models import Topic
from approvals.kinds import RESCUE_KINDS, Kind
from audit import phrases
from audit.messages import translated
from audit.models import Event

REQUEST_ACTIONS = {"approval.requested", "approval.revised", "approval.edited", "approval.voted"}
CONTRADICTION_ACTIONS = {"step.contradicted"}
# By the kind of the request.
REQUESTS = {
    Kind.CALL: gettext_lazy("Approve or reject: {summary}"),
    Kind.BATCH: gettext_lazy("A batch to review: {summary}"),
    Kind.CHANGE: gettext_lazy("A second operator is needed: {summary}"),
    Kind.QUESTION: gettext_lazy("Question: {summary}"),
    Kind.OUTCOME: gettext_lazy("Did this happen? {summary}"),
    Kind.ESCALATION: gettext_lazy("Stuck: {summary}"),
}
# The rest are by the event's action.
REMINDERS = {
    "approval.reminded": gettext_lazy("Reminded: {summary}"),
    "approval.overdue": gettext_lazy("Overdue: {summary}"),
    "approval.expired": gettext_lazy("Expired: {summary}"),
}
TASK_ENDINGS = {
    "task.completed": pgettext_lazy("how a task has ended", "completed"),
    "task.failed": pgettext_lazy("how a task has ended", "failed"),
    "task.rolled_back": pgettext_lazy("how a task has ended", "rolled back"),
    "task.cancelled": pgettext_lazy("how a task has ended", "cancelled"),
}
CONTINUED = pgettext_lazy("how a task has ended", "continued as new")
BREAKERS = {
    "breaker.opened": gettext_lazy("The breaker of the {scope} {name} opened. {reason}"),
    "breaker.closed": gettext_lazy("The breaker of the {scope} {name} closed. {reason}"),
}
TEAMS = {
    "breaker.opened": gettext_lazy("The team {name} is stopped. {reason}"),
    "breaker.closed": gettext_lazy("The team {name} is no longer stopped. {reason}"),
}
KILL_SWITCH = {
    "kill_switch.tripped": gettext_lazy("{person} tripped the kill switch: {reason}"),
    "kill_switch.released": gettext_lazy("{person} released the kill switch: {reason}"),
}
ALERTS = {
    "alert.opened": gettext_lazy("{priority}: {summary}"),
    "alert.resolved": gettext_lazy("Resolved: {summary}"),
}
ANNOUNCED_ACTIONS = {
    *REQUEST_ACTIONS,
    *REMINDERS,
    *TASK_ENDINGS,
    *BREAKERS,
    *KILL_SWITCH,
    *CONTRADICTION_ACTIONS,
    *ALERTS,
}


@dataclass(frozen=True)
class Announcement:
    """What there is to say about an event, to any channel. `path` is the page to link to."""

    topic: Topic
    text: str
    path: str


def announce(event: Event) -> Announcement | None:
    """Return what to say about an event, or None if it needs no notice."""
    action, body = event.action, event.body
    if action in REQUEST_ACTIONS or action in REMINDERS:
        return _about_request(event)
    if action in BREAKERS:
        text = (TEAMS if body["scope"] == Scope.TEAM else BREAKERS)[action].format(
            scope=scope_name(body["scope"]),
            name=body["name"],
            reason=translated(event.message("reason")),
        )
        return Announcement(Topic.BREAKERS, text, reverse("controls"))
    if action in ALERTS:
        summary = translated(event.message("summary"))
        text = ALERTS[action].format(priority=body["priority"], summary=summary)
        return Announcement(Topic.ALERTS, text, reverse("alerts"))
    if action in KILL_SWITCH:
        text = KILL_SWITCH[action].format(person=event.actor, reason=body["reason"])
        return Announcement(Topic.KILL_SWITCH, text, reverse("controls"))
    if action in CONTRADICTION_ACTIONS:
        text = gettext("{tool} was settled as not done, and has now succeeded. It may be doubled.")
        page = reverse("task", args=[event.task])
        return Announcement(Topic.ESCALATIONS, text.format(tool=event.tool), page)
    return _about_ended_task(event)


def _about_request(event: Event) -> Announcement | None:
    body = event.body
    is_quoted = "summary" in body and not is_sensitive(event.tool)
    summary = translated(event.message("summary")) if is_quoted else event.tool
    page = reverse("approval", args=[body["approval"]])
    if event.action in REQUEST_ACTIONS:
        # A vote is announced only if it passes the request on to another group.
        if not body.get("is_new_stage", True):
            return None
        topic = Topic.ESCALATIONS if body["kind"] in RESCUE_KINDS else Topic.REQUESTS
        return Announcement(topic, REQUESTS[body["kind"]].format(summary=summary), page)
    if left := timedelta(seconds=body.get("seconds_left", 0)):
        text = gettext("{duration} left: {summary}").format(
            duration=phrases.duration(left), summary=summary
        )
    else:
        text = REMINDERS[event.action].format(summary=summary)
    return Announcement(Topic.REMINDERS, text, page)


def _about_ended_task(event: Event) -> Announcement | None:
    body = event.body
    if "line" in body or "dry_run" in body:
        # A batch is one notice, when its own task ends. A dry run has done nothing to act on.
        return None
    if "continued_as" in body and not body["degraded"]:
        return None
    ending = CONTINUED if "continued_as" in body else TASK_ENDINGS[event.action]
    if body["degraded"]:
        template = gettext("{workflow} {id}: {ending}, degraded")
    else:
        template = gettext("{workflow} {id}: {ending}")
    text = template.format(workflow=body["workflow"], id=str(event.task)[:8], ending=ending)
    return Announcement(Topic.TASKS, text, reverse("task", args=[event.task]))
