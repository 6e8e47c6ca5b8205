"""Turns events into notices. Their text comes from the trail, so it is already redacted."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial
from uuid import NAMESPACE_OID, uuid5

from django.conf import settings
from django.db import DatabaseError
from django.urls import reverse

from agentops.agents.mcp_gateway.workflow import mcp_workflow
from agentops.agents.outside.workflow import outside_workflow
from agentops.guards.policy import versions
from agentops.notify.models import Channel, Notice, PostponedEvent, Topic
from agentops.sdk import registry
from agentops.sdk.durations import format_duration
from agentops.tasks import jobs
from audit.models import Event
from audit.now import now

KEPT = timedelta(days=30)
RETRY_SECONDS = 5
MAX_BATCH = 500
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
    """Write each event's notices. An event that is given twice gets them once."""
    wanted = ASKING | REMINDING | FINISHING | CONTROLLING | ALARMING | ALERTING
    ids = [event.pk for event in events if event.action in wanted]
    if not ids or not (channels := list(Channel.objects.all())):
        return
    written, postponed, moment = [], [], now()
    for event in Event.objects.filter(pk__in=ids).order_by("pk"):
        try:
            written += _notices_of(event, channels, moment)
        except DatabaseError:
            raise
        except Exception:
            # It must not hold up the events after it. `queue_postponed` logs and reports it.
            postponed.append(PostponedEvent(event.pk))
    Notice.objects.bulk_create(written, ignore_conflicts=True)
    PostponedEvent.objects.bulk_create(postponed, ignore_conflicts=True)


def queue_postponed() -> None:
    """Try again to write the notices that `queue` could not."""

    def retry(event_id: int) -> None:
        # An event that has been archived is too old to be news.
        if event := Event.objects.filter(pk=event_id).first():
            written = _notices_of(event, list(Channel.objects.all()), now())
            Notice.objects.bulk_create(written, ignore_conflicts=True)
        PostponedEvent.objects.filter(pk=event_id).delete()

    postponed = PostponedEvent.objects.order_by("pk").values_list("pk", flat=True)
    batch = postponed[: jobs.batch_size(MAX_BATCH)]
    jobs.handle_each({f"the event {id}": partial(retry, id) for id in batch})


def prune() -> None:
    Notice.objects.filter(created_at__lt=now() - KEPT).delete()


def _notices_of(event: Event, channels: list[Channel], due_at: datetime) -> list[Notice]:
    if (news := _news(event)) is None:
        return []
    is_too_long = len(news.text) > MAX_TEXT_CHARS
    data = {"event": event.pk, "task": event.task and str(event.task), "tool": event.tool}
    return [
        Notice(
            # With the time, because a restored database gives the ids of lost events to new ones.
            id=uuid5(NAMESPACE_OID, f"{event.pk} {event.at.isoformat()} {channel.name}"),
            channel=channel,
            action=event.action,
            text=f"{news.text[: MAX_TEXT_CHARS - 3]}..." if is_too_long else news.text,
            link=settings.AGENTOPS_URL + news.path,
            data=data | {name: event.body[name] for name in SHARED if name in event.body},
            is_urgent=news.topic in (Topic.KILL_SWITCH, Topic.ALERTS) or event.action in ALARMING,
            created_at=event.at,
            due_at=due_at,
        )
        for channel in channels
        if _wants(channel, event, news)
    ]


def _wants(channel: Channel, event: Event, news: News) -> bool:
    is_its_turn = not channel.group or event.body.get("group", channel.group) == channel.group
    # A person hears of a family through its root, and not of each outside call that ends.
    is_outside = news.topic == Topic.TASKS and event.body["workflow"] in (
        outside_workflow.name,
        mcp_workflow.name,
    )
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
    lead = f"{format_duration(left)} left" if left else event.action.partition(".")[2].capitalize()
    return News(Topic.REMINDERS, f"{lead}: {what}", page)


def _is_sensitive(name: str) -> bool:
    """Its fallbacks and its compensation are given a sensitive tool's arguments too."""
    sensitive = (tool for tool in registry.tools.values() if tool.sensitive)
    kin = {each.name for tool in sensitive for each in (tool, *tool.fallbacks)}
    declared = versions.current().policy.declaration_of(name)
    return name.removesuffix(".undo") in kin or bool(declared and declared.sensitive)
