"""Channels, and the notices that are sent to them."""

from urllib.parse import urlsplit
from uuid import uuid4

from django.contrib.postgres.fields import ArrayField
from django.db import models
from django.db.models import Q
from django.utils.translation import get_language, pgettext_lazy

from agentops.accounts.teams import Teams
from audit.fields import AnyJson, AnyText, MessageField
from audit.messages import Wording
from audit.now import Now
from audit.visibility import ALL_TEAMS, EVERYTHING, Visibility


class Topic(models.TextChoices):
    """What a channel can subscribe to."""

    REQUESTS = "requests"
    REMINDERS = "reminders"
    ESCALATIONS = "escalations"
    TASKS = "tasks"
    BREAKERS = "breakers"
    KILL_SWITCH = "kill_switch"
    ALERTS = "alerts"


TOPIC_NAMES = {
    Topic.REQUESTS: pgettext_lazy("topic of a channel", "requests"),
    Topic.REMINDERS: pgettext_lazy("topic of a channel", "reminders"),
    Topic.ESCALATIONS: pgettext_lazy("topic of a channel", "escalations"),
    Topic.TASKS: pgettext_lazy("topic of a channel", "tasks"),
    Topic.BREAKERS: pgettext_lazy("topic of a channel", "breakers"),
    Topic.KILL_SWITCH: pgettext_lazy("topic of a channel", "kill_switch"),
    Topic.ALERTS: pgettext_lazy("topic of a channel", "alerts"),
}


class DeliveryError(Wording):
    """Why a notice was not delivered. None quotes the address, which may be a secret."""

    DELIVERY_RAISED = "Sending raised {name}. The log has the traceback."
    DELIVERY_TIMED_OUT = "It did not answer within {seconds} s."
    DELIVERY_STATUS = "It answered {status}."
    DELIVERY_ADDRESS_UNKNOWN = "Apprise no longer knows this channel's address."
    DELIVERY_REFUSED = "{service} did not take it. The log has the cause."


class Channel(models.Model):
    """An Apprise address for people, or with a secret, a webhook."""

    name = models.TextField(primary_key=True)
    url = AnyText()
    # The address without its credentials, which is all that pages and the trail show.
    shown = AnyText()
    secret = models.TextField(default="")
    topics = ArrayField(models.TextField(choices=Topic.choices))
    # If set, it gets a request only when this group is the next to vote.
    group = AnyText(default="")
    # The team that it is for, or ALL_TEAMS. See `hears`.
    team = models.TextField(default="", db_default="")
    # It is not told when a child task ends. A channel for people never is.
    root_tasks_only = models.BooleanField(default=False, db_default=False)
    # The language of its notices, as a code from `settings.LANGUAGES`.
    language = models.TextField(default="en", db_default="en")
    # Only the clock that has its lease sends to it. The column keeps its released name.
    leased_until = models.DateTimeField(db_default=Now(), db_column="claimed_until")
    # That clock's process. The lease ends early if its heartbeat does.
    leased_by = models.TextField(default="", db_default="")

    def __str__(self) -> str:
        return self.name

    @property
    def is_webhook(self) -> bool:
        return bool(self.secret)

    @property
    def webhook_host(self) -> str:
        """The part of a webhook's address that is no secret."""
        return urlsplit(self.url).hostname or ""

    @property
    def topic_names(self) -> list[str]:
        return [str(TOPIC_NAMES[Topic(topic)]) for topic in self.topics]

    def hears(self, teams: Teams) -> Visibility:
        """Return whose work it is told of: its team's, or else what its group sees."""
        if self.team == ALL_TEAMS or not teams:
            return EVERYTHING
        return Visibility.of(self.team) if self.team else teams.seen_by([self.group])


class Notice(models.Model):
    """One message for one channel, with the state of its delivery."""

    # Also the webhook's id, by which a receiver knows a repeat.
    id = models.UUIDField(primary_key=True, default=uuid4)
    channel = models.ForeignKey(Channel, models.CASCADE, related_name="notices")
    action = models.TextField()
    team = models.TextField(default="", db_default="")
    # `text` is in English, and `translations` has it by language code. All are kept, because the
    # channel's language may change while a notice waits, and a page shows it in its reader's.
    text = AnyText()
    translations = AnyJson(default=dict, db_default={})
    link = models.TextField()
    data = AnyJson()
    is_urgent = models.BooleanField(default=False)
    created_at = models.DateTimeField(db_index=True)
    # None once it is sent or given up.
    due_at = models.DateTimeField(null=True)
    tries = models.PositiveIntegerField(default=0)
    tried_at = models.DateTimeField(null=True)
    sent_at = models.DateTimeField(null=True)
    error = MessageField(default="")

    class Meta:
        indexes = [
            models.Index(
                fields=["channel", "due_at"], condition=Q(due_at__isnull=False), name="notice_due"
            ),
            models.Index(fields=["channel", "sent_at"], name="notice_sent"),
        ]

    def __str__(self) -> str:
        return self.text

    @property
    def translated_text(self) -> str:
        """Its text in the active language. One from an earlier release has only English."""
        text: str = self.translations.get(get_language(), self.text)
        return text

    @property
    def state(self) -> str:
        if self.due_at is None:
            return "sent" if self.sent_at else "failed"
        return "retrying" if self.tries else "queued"


class PostponedEvent(models.Model):
    """An event whose notices could not be written. The clock tries it again."""

    # Not a foreign key, because events are archived.
    event_id = models.BigIntegerField(primary_key=True)

    def __str__(self) -> str:
        return f"event {self.event_id}"
