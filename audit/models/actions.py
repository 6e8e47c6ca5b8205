"""The list of actions. `audit.actions` derives it from the events, and can do so again."""

from django.contrib.postgres.fields import ArrayField
from django.contrib.postgres.indexes import GinIndex
from django.db import models
from django.db.models import Q


class ActionKind(models.TextChoices):
    """What an action is about."""

    CALL = "call", "Calls"
    BATCH = "batch", "Reviews of batches"
    QUESTION = "question", "Questions"
    TASK = "task", "Control of tasks"
    HALT = "halt", "Halts and releases"
    POLICY = "policy", "Policy changes"
    BREAKER = "breaker", "Breakers"
    SCHEDULE = "schedule", "Schedules"
    ALERT = "alert", "Alerts"
    CHANNEL = "channel", "Notification channels"
    ACCOUNT = "account", "Accounts and tokens"
    SIGN_IN = "sign_in", "Sign-ins"
    EXPORT = "export", "Exports"
    TRAIL = "trail", "The trail and backups"
    OTHER = "other", "Other"


class Outcome(models.TextChoices):
    """What has become of an action. The labels that a call's state also has are the same there."""

    WAITING = "waiting", "To decide"
    # Of a batch. What has become of each line is an action of its own.
    APPROVED = "approved", "Approved"
    NOT_SENT = "not_sent", "Not sent"
    IN_FLIGHT = "in_flight", "In flight"
    UNKNOWN = "unknown", "Outcome unknown"
    DONE = "done", "Done"
    BEING_UNDONE = "being_undone", "Being undone"
    UNDO_FAILED = "undo_failed", "Done, undoing failed"
    UNDONE = "undone", "Undone"
    DOUBLED = "doubled", "May have happened twice"
    NOT_REPEATED = "not_repeated", "Already done"
    NOT_DONE = "not_done", "Did not happen"
    REJECTED = "rejected", "Rejected"
    SENT_BACK = "sent_back", "Sent back"
    RECALLED = "recalled", "Approval recalled"
    DENIED = "denied", "Denied"
    EXPIRED = "expired", "Expired"
    ANSWERED = "answered", "Answered"
    FAILED = "failed", "Failed"


# A call with one of these has had an undoing, or may have.
UNDOING_OUTCOMES = (Outcome.BEING_UNDONE, Outcome.UNDO_FAILED, Outcome.UNDONE, Outcome.DOUBLED)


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
