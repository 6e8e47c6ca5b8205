"""Turns events into notices. Their text comes from the trail, so it is already redacted."""

from dataclasses import dataclass
from datetime import timedelta

from django.conf import settings
from django.urls import reverse

from agentops.agents.outside.workflows import mcp, outside
from agentops.guards.policy import versions
from agentops.notify.models import Channel, Notice, Topic
from agentops.sdk import registry
from agentops.sdk.durations import spoken
from audit.models import Event
from audit.now import now

KEPT = timedelta(days=30)
MAX_TEXT_CHARS = 400
ASKING = {"approval.requested", "approval.revised", "approval.edited", "approval.voted"}
REMINDING = {"approval.reminded", "approval.overdue", "approval.expired"}
FINISHING = {"task.completed", "task.failed", "task.rolled_back", "task.cancelled"}
CONTROLLING = {"breaker.opened", "breaker.closed", "kill_switch.tripped", "kill_switch.released"}
ALARMING = {"step.contradicted"}
ALERTING = {"alert.opened", "alert.resolved"}
LEADS = {
    "call": "Approve or reject",
    "change": "A second operator is needed",
    "question": "Question",
    "outcome": "Did this happen?",
    "escalation": "Stuck",
}
# What a webhook gets of an event's body. Arguments and results stay behind a sign-in.
SHARED = ("approval", "kind", "group", "workflow", "is_child", "scope", "name", "cause", "priority")


@dataclass(frozen=True)
class News:
    topic: Topic
    text: str
    path: str


def queue(events: list[Event]) -> None:
    wanted = ASKING | REMINDING | FINISHING | CONTROLLING | ALARMING | ALERTING
    ids = [event.pk for event in events if event.action in wanted]
    if not ids or not (channels := list(Channel.objects.all())):
        return
    told = [(event, _news(event)) for event in Event.objects.filter(pk__in=ids).order_by("pk")]
    moment = now()
    Notice.objects.bulk_create(
        Notice(
            channel=channel,
            action=event.action,
            text=news.text[:MAX_TEXT_CHARS],
            link=settings.AGENTOPS_URL + news.path,
            data={"event": event.pk, "task": event.task and str(event.task), "tool": event.tool}
            | {name: event.body[name] for name in SHARED if name in event.body},
            is_urgent=news.topic in (Topic.KILL_SWITCH, Topic.ALERTS) or event.action in ALARMING,
            created_at=event.at,
            due_at=moment,
        )
        for event, news in told
        for channel in channels
        if news and _wants(channel, event, news)
    )


def prune() -> None:
    Notice.objects.filter(created_at__lt=now() - KEPT).delete()


def _wants(channel: Channel, event: Event, news: News) -> bool:
    is_its_turn = not channel.group or event.body.get("group", channel.group) == channel.group
    # A person hears of a family through its root, and not of each outside call that ends.
    is_outside = news.topic == Topic.TASKS and event.body["workflow"] in (outside.name, mcp.name)
    is_noise = (event.body.get("is_child") or is_outside) and not channel.is_webhook
    return news.topic in channel.topics and is_its_turn and not is_noise


def _news(event: Event) -> News | None:
    body, (family, _, verb) = event.body, event.action.partition(".")
    if family == "approval":
        return _of_approval(event)
    if family == "breaker":
        text = f"The breaker of the {body['scope']} {body['name']} {verb}. {body['reason']}"
        return News(Topic.BREAKERS, text, reverse("controls"))
    if family == "alert":
        lead = body["priority"] if verb == "opened" else "Resolved"
        return News(Topic.ALERTS, f"{lead}: {body['summary']}", reverse("alerts"))
    if family == "kill_switch":
        text = f"{event.actor} {verb} the kill switch: {body['reason']}"
        return News(Topic.KILL_SWITCH, text, reverse("controls"))
    page = reverse("task", args=[event.task])
    if event.action in ALARMING:
        text = f"{event.tool} was settled as not done, and has now succeeded. It may be doubled."
        return News(Topic.ESCALATIONS, text, page)
    how = verb.replace("_", " ") + ", degraded" * bool(body["degraded"])
    return News(Topic.TASKS, f"{body['workflow']} {str(event.task)[:8]}: {how}", page)


def _of_approval(event: Event) -> News | None:
    body = event.body
    what = event.tool if _is_sensitive(event.tool) else body.get("summary", event.tool)
    page = reverse("approval", args=[body["approval"]])
    if event.action in ASKING:
        is_rescue = body["kind"] in ("outcome", "escalation")
        lead = LEADS[body["kind"]] + ":" * (body["kind"] != "outcome")
        news = News(Topic.ESCALATIONS if is_rescue else Topic.REQUESTS, f"{lead} {what}", page)
        return news if body.get("is_new_stage", True) else None
    left = timedelta(seconds=body.get("seconds_left", 0))
    lead = f"{spoken(left)} left" if left else event.action.partition(".")[2].capitalize()
    return News(Topic.REMINDERS, f"{lead}: {what}", page)


def _is_sensitive(name: str) -> bool:
    """Its fallbacks and its compensation are given a sensitive tool's arguments too."""
    sensitive = (tool for tool in registry.tools.values() if tool.sensitive)
    kin = {each.name for tool in sensitive for each in (tool, *tool.fallbacks)}
    declared = versions.current().policy.declaration_of(name)
    return name.removesuffix(".undo") in kin or bool(declared and declared.sensitive)
