"""The list of actions. `audit.actions` derives it from the events, and can do so again."""

from functools import cache

from django.contrib.postgres.fields import ArrayField
from django.contrib.postgres.indexes import GinIndex
from django.db import models
from django.db.models import Q
from django.utils import translation
from django.utils.translation import pgettext_lazy


class ActionKind(models.TextChoices):
    """What an action is about."""

    CALL = "call", pgettext_lazy("a kind of action", "Calls")
    BATCH = "batch", pgettext_lazy("a kind of action", "Reviews of batches")
    QUESTION = "question", pgettext_lazy("a kind of action", "Questions")
    TASK = "task", pgettext_lazy("a kind of action", "Control of tasks")
    HALT = "halt", pgettext_lazy("a kind of action", "Halts and releases")
    POLICY = "policy", pgettext_lazy("a kind of action", "Policy changes")
    BREAKER = "breaker", pgettext_lazy("a kind of action", "Breakers")
    SCHEDULE = "schedule", pgettext_lazy("a kind of action", "Schedules")
    ALERT = "alert", pgettext_lazy("a kind of action", "Alerts")
    CHANNEL = "channel", pgettext_lazy("a kind of action", "Notification channels")
    ACCOUNT = "account", pgettext_lazy("a kind of action", "Accounts and tokens")
    SIGN_IN = "sign_in", pgettext_lazy("a kind of action", "Sign-ins")
    EXPORT = "export", pgettext_lazy("a kind of action", "Exports")
    TRAIL = "trail", pgettext_lazy("a kind of action", "The trail and backups")
    OTHER = "other", pgettext_lazy("a kind of action", "Other")


class Outcome(models.TextChoices):
    """What has become of an action. The labels that a call's state also has are the same there."""

    WAITING = "waiting", pgettext_lazy("the outcome of an action", "To decide")
    # Of a batch. What has become of each line is an action of its own.
    APPROVED = "approved", pgettext_lazy("the outcome of an action", "Approved")
    NOT_SENT = "not_sent", pgettext_lazy("the outcome of an action", "Not sent")
    IN_FLIGHT = "in_flight", pgettext_lazy("the outcome of an action", "In flight")
    UNKNOWN = "unknown", pgettext_lazy("the outcome of an action", "Outcome unknown")
    DONE = "done", pgettext_lazy("the outcome of an action", "Done")
    BEING_UNDONE = "being_undone", pgettext_lazy("the outcome of an action", "Being undone")
    UNDO_FAILED = "undo_failed", pgettext_lazy("the outcome of an action", "Done, undoing failed")
    UNDONE = "undone", pgettext_lazy("the outcome of an action", "Undone")
    DOUBLED = "doubled", pgettext_lazy("the outcome of an action", "May have happened twice")
    NOT_REPEATED = "not_repeated", pgettext_lazy("the outcome of an action", "Already done")
    NOT_DONE = "not_done", pgettext_lazy("the outcome of an action", "Did not happen")
    REJECTED = "rejected", pgettext_lazy("the outcome of an action", "Rejected")
    SENT_BACK = "sent_back", pgettext_lazy("the outcome of an action", "Sent back")
    RECALLED = "recalled", pgettext_lazy("the outcome of an action", "Approval recalled")
    DENIED = "denied", pgettext_lazy("the outcome of an action", "Denied")
    EXPIRED = "expired", pgettext_lazy("the outcome of an action", "Expired")
    ANSWERED = "answered", pgettext_lazy("the outcome of an action", "Answered")
    FAILED = "failed", pgettext_lazy("the outcome of an action", "Failed")


# A call with one of these has had an undoing, or may have.
UNDOING_OUTCOMES = (Outcome.BEING_UNDONE, Outcome.UNDO_FAILED, Outcome.UNDONE, Outcome.DOUBLED)


@cache
def label_in(language: str | None, choice: ActionKind | Outcome) -> str:
    """Return a label in this language, whichever is active. None gives the English one."""
    with translation.override(language):
        return str(choice.label)


def _names() -> "ArrayField[list[str], list[str]]":
    return ArrayField(models.TextField(), default=list)


class Action(models.Model):
    """One thing that was done or asked for, such as a payment with its approval and its recall."""

    # That of its first event.
    id = models.BigIntegerField(primary_key=True)
    began_at = models.DateTimeField()
    # When it had its effect. Until it has, when it began.
    at = models.DateTimeField()
    undone_at = models.DateTimeField(null=True)
    kind = models.TextField(choices=ActionKind.choices)
    outcome = models.TextField(choices=Outcome.choices)
    # The words of its call or its request. An action of one event has that event's sentence.
    summary = models.TextField(default="")
    amount = models.DecimalField(max_digits=60, decimal_places=30, null=True)
    currency = models.TextField(default="")
    # The amount with the decimals that it was given, such as "1,250.00 USD".
    money = models.TextField(default="")

    task = models.UUIDField(null=True)
    task_title = models.TextField(default="")
    workflow = models.TextField(default="")
    team = models.TextField(default="")
    # The id of the latest request that asked to allow it.
    request = models.TextField(default="")

    makers = _names()
    # Those whose approvals stand. An edit voids the ones before it.
    approvers = _names()
    needs_more_approvals = models.BooleanField(default=False)
    is_auto_approved = models.BooleanField(default=False)
    # For each person who decided it as a deputy: whom they stood in for.
    deputies = models.JSONField(default=dict)
    # Who turned it down, answered it or settled it.
    decided_by = models.TextField(default="")
    # How many warnings there were when it was approved.
    warnings = models.IntegerField(default=0)

    # What it is searched by. Each list covers all of its events.
    people = _names()
    actors = _names()
    tools = _names()
    event_names = _names()
    search = models.TextField()
    pairs = ArrayField(models.IntegerField(), null=True)

    class Meta:
        indexes = [
            models.Index(fields=["at"], name="action_by_time"),
            models.Index(fields=["team"], name="action_by_team"),
            models.Index(fields=["task"], condition=Q(task__isnull=False), name="action_by_task"),
            models.Index(
                fields=["amount"], condition=Q(amount__isnull=False), name="action_by_amount"
            ),
            models.Index(
                fields=["outcome"], condition=~Q(outcome="done"), name="action_by_outcome"
            ),
            models.Index(fields=["kind"], condition=~Q(kind="call"), name="action_by_kind"),
            GinIndex(fields=["people"], name="action_by_person"),
            GinIndex(fields=["search"], opclasses=["gin_trgm_ops"], name="action_by_text"),
            GinIndex(fields=["pairs"], condition=Q(pairs__isnull=False), name="action_by_pair"),
        ]

    def __str__(self) -> str:
        return f"action {self.id}"


class ActionEvent(models.Model):
    """Says which action an event is part of. Most of the engine's events are part of none."""

    # Not foreign keys, so that verification can still read a row whose other end is gone.
    event_id = models.BigIntegerField(primary_key=True)
    action_id = models.BigIntegerField(db_index=True)
    # The step, the effect or the request by which later events find the same action.
    handle = models.TextField(default="")
    is_undo = models.BooleanField(default=False)

    class Meta:
        indexes = [models.Index(fields=["handle"], name="action_event_by_handle")]

    def __str__(self) -> str:
        return f"event {self.event_id} of action {self.action_id}"
