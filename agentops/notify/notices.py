"""Turns events into notices.

Their text is that of `announcements`, in every language. Only the state of a call is added to it.
A webhook also gets the state, the parent and the redacted metadata of the event's task.
"""

import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial
from uuid import NAMESPACE_OID, uuid5

from django.conf import settings
from django.db import DatabaseError
from django.utils import translation

from agentops.accounts import teams
from agentops.agents.mcp_gateway.workflow import mcp_workflow
from agentops.agents.outside.workflow import outside_workflow
from agentops.guards.sensitive_tools import is_sensitive
from agentops.notify.announcements import (
    ANNOUNCED_ACTIONS,
    CONTRADICTION_ACTIONS,
    TASK_ENDINGS,
    Announcement,
    announce,
)
from agentops.notify.models import Channel, Notice, PostponedEvent, Topic
from agentops.sdk.values import Json
from agentops.tasks import audit_events, call_descriptions, jobs
from agentops.tasks.call_states import CallState, totals
from agentops.tasks.job_conditions import Condition
from agentops.tasks.models import LARGE_FIELDS, Task
from approvals.kinds import Kind
from audit import phrases
from audit.models import Event
from audit.now import now
from audit.visibility import public_name

KEEP_FOR = timedelta(days=30)
RETRY_SECONDS = 5
HAS_POSTPONED = Condition("EXISTS (SELECT FROM notify_postponedevent)")
MAX_BATCH = 500
# A receiver that refuses a large body would never hear of the task at all.
MAX_METADATA_BYTES = 16 * 1024
MAX_TEXT_CHARS = 400
# A request's notice names these, because its reader would take the call for one not yet sent.
NOTEWORTHY_STATES = (CallState.UNKNOWN, CallState.BEING_UNDONE, CallState.UNDO_FAILED)
# What a webhook gets of an event's body. Arguments and results stay behind a sign-in.
WEBHOOK_KEYS = (
    "approval",
    "kind",
    "group",
    "addressee",
    "workflow",
    "is_child",
    "scope",
    "name",
    "cause",
    "priority",
)


def queue(events: list[Event]) -> None:
    """Write each event's notices. An event that is given twice gets them once."""
    ids = [event.pk for event in events if event.action in ANNOUNCED_ACTIONS]
    if not ids or not (channels := list(Channel.objects.all())):
        return
    written, postponed, moment = [], [], now()
    for event in Event.objects.filter(pk__in=ids).order_by("pk"):
        try:
            written += _build_notices(event, channels, moment)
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
        # An event that has been archived is too old to announce.
        if event := Event.objects.filter(pk=event_id).first():
            written = _build_notices(event, list(Channel.objects.all()), now())
            Notice.objects.bulk_create(written, ignore_conflicts=True)
        PostponedEvent.objects.filter(pk=event_id).delete()

    postponed = PostponedEvent.objects.order_by("pk").values_list("pk", flat=True)
    batch = postponed[: jobs.batch_size(MAX_BATCH)]
    jobs.handle_each({f"the event {id}": partial(retry, id) for id in batch})


def prune() -> None:
    """Delete old notices."""
    Notice.objects.filter(created_at__lt=now() - KEEP_FOR).delete()


def in_each_language(write: Callable[[], str]) -> tuple[str, dict[str, str]]:
    """Return a notice's `text` and its `translations`, whichever language is active."""
    texts = {}
    for language, _ in settings.LANGUAGES:
        with translation.override(language):
            texts[language] = write()
    return texts.pop("en"), texts


def _build_notices(event: Event, channels: list[Channel], due_at: datetime) -> list[Notice]:
    if (announcement := announce(event)) is None:
        return []
    if not (channels := [channel for channel in channels if _wants(channel, event, announcement)]):
        return []
    if event.team:
        all_teams = teams.current()
        channels = [channel for channel in channels if event.team in channel.hears(all_teams)]
    call_states = _call_states(event)
    text, translations = in_each_language(partial(_text, event, call_states))
    data = {"event": event.pk, "task": event.task and str(event.task), "tool": event.tool}
    data |= {"team": team} if (team := public_name(event.team)) else {}
    data |= {name: event.body[name] for name in WEBHOOK_KEYS if name in event.body}
    about_task = _about_task(event) if any(channel.is_webhook for channel in channels) else {}
    return [
        Notice(
            # With the time, because a restored database gives the ids of lost events to new ones.
            id=uuid5(NAMESPACE_OID, f"{event.pk} {event.at.isoformat()} {channel.name}"),
            channel=channel,
            action=event.action,
            team=event.team,
            text=text,
            translations=translations,
            link=settings.AGENTOPS_URL + announcement.path,
            data=data | about_task if channel.is_webhook else data,
            is_urgent=announcement.topic in (Topic.KILL_SWITCH, Topic.ALERTS)
            or event.action in CONTRADICTION_ACTIONS,
            created_at=event.at,
            due_at=due_at,
        )
        for channel in channels
    ]


def _about_task(event: Event) -> dict[str, Json]:
    """Return what lets an application match the event's task with its own records."""
    task = Task.objects.defer(*LARGE_FIELDS).filter(pk=event.task).first() if event.task else None
    if task is None:
        return {}
    # Masking reads all of the task's steps, since any of them may have named a secret.
    shown = audit_events.redacted(task, {"metadata": task.metadata}) if task.metadata else {}
    metadata = shown.get("metadata", {})
    return {
        "state": task.state,
        "parent": task.parent_id and str(task.parent_id),
        **({"chain": str(task.chain)} if task.chain else {}),
        "metadata": metadata if len(json.dumps(metadata)) <= MAX_METADATA_BYTES else None,
    }


def _text(event: Event, call_states: Sequence[object]) -> str:
    announcement = announce(event)
    assert announcement is not None
    return _shortened(announcement.text, phrases.clauses(call_states))


def _shortened(text: str, ending: str) -> str:
    """Return the text with its ending. If that is too long, it is the text that is cut."""
    ending = f" [{ending[: MAX_TEXT_CHARS // 2]}]" if ending else ""
    room = MAX_TEXT_CHARS - len(ending)
    return (text if len(text) <= room else f"{text[: room - 3]}...") + ending


def _call_states(event: Event) -> Sequence[object]:
    """Return the states of the event's calls, unless the notice's own words already say them.

    Each item gets its words when it is printed, so the calls are read once for all languages.
    """
    if event.task and event.action in TASK_ENDINGS.keys() - {"task.completed"}:
        task = Task.objects.defer(*LARGE_FIELDS).filter(pk=event.task).first()
        found = call_descriptions.of_family(task) if task else None
        calls = found.calls if found and found.is_complete else []
        sensitive = set(filter(is_sensitive, {call.tool for call in calls}))
        shown = [replace(call, amount=None) if call.tool in sensitive else call for call in calls]
        return totals(shown)
    if event.task and event.action.startswith("approval.") and "effect" in event.body:
        key = (event.task, event.body["step"])
        call = call_descriptions.of_steps([key]).get(key)
        # "Did this happen?" says by itself that the outcome is unknown.
        if call and call.state in NOTEWORTHY_STATES and event.body["kind"] != Kind.OUTCOME:
            return [call.state.label]
    return []


def _wants(channel: Channel, event: Event, announcement: Announcement) -> bool:
    """Whether the channel gets a notice of the event. The caller checks the event's team."""
    # A batch may wait for several groups at once.
    groups = event.body.get("groups") or [event.body.get("group", channel.group)]
    is_its_group = not channel.group or channel.group in groups
    # A person hears of a family through its root, and not of each outside call that ends.
    is_outside = announcement.topic == Topic.TASKS and event.body["workflow"] in (
        outside_workflow.name,
        mcp_workflow.name,
    )
    # A question for one submitter is nothing for the staff, but their application may want it.
    is_for_no_staff = event.body.get("is_child") or is_outside or "addressee" in event.body
    is_noise = is_for_no_staff and not channel.is_webhook
    # An application would take a task that has continued for the end of the work.
    if channel.is_webhook and "continued_as" in event.body:
        return False
    if channel.root_tasks_only and event.body.get("is_child"):
        return False
    return announcement.topic in channel.topics and is_its_group and not is_noise
