"""A batch, its lines, and the lines that a reviewer is about to drop."""

from uuid import uuid4

from django.contrib.postgres.fields import ArrayField
from django.db import models
from django.db.models import Q
from django.utils.translation import pgettext_lazy

from agentops.accounts.models import User
from agentops.sdk.money import Money
from agentops.tasks.models.task import Task
from approvals.models import Tranche
from audit.fields import AnyDecimal, AnyJson, AnyText, MessageListField
from audit.now import Now
from audit.text_or_message import TextOrMessageField


class LineStatus(models.TextChoices):
    """How far a line has got. From SUCCEEDED on these are final, and are what the workflow gets."""

    PENDING = "pending", pgettext_lazy("status of a line", "To decide")
    APPROVED = "approved", pgettext_lazy("status of a line", "Approved, not sent")
    # It has one of the batch's places for lines at once.
    RUNNING = "running", pgettext_lazy("status of a line", "Under way")
    SUCCEEDED = "succeeded", pgettext_lazy("status of a line", "Done")
    FAILED = "failed", pgettext_lazy("status of a line", "Failed")
    DROPPED = "dropped", pgettext_lazy("status of a line", "Dropped")
    REJECTED = "rejected", pgettext_lazy("status of a line", "Rejected")
    DENIED = "denied", pgettext_lazy("status of a line", "Denied")
    EXPIRED = "expired", pgettext_lazy("status of a line", "Expired")


NOT_STARTED = [LineStatus.PENDING, LineStatus.APPROVED]
OPEN_LINES = [*NOT_STARTED, LineStatus.RUNNING]
# The condition for the lines that count in the batch's totals.
IS_KEPT = Q(status__in=OPEN_LINES, stopped_as="") | Q(status=LineStatus.SUCCEEDED)


class Flag(models.TextChoices):
    """What makes a line an exception, the most serious first."""

    DENIED = "denied", pgettext_lazy("flag of a line", "Denied by the policy")
    REPEATED = "repeated", pgettext_lazy("flag of a line", "Repeats another line")
    MADE_BEFORE = "made_before", pgettext_lazy("flag of a line", "Repeats an earlier call")
    BANK_DETAILS = "bank_details", pgettext_lazy("flag of a line", "Changed bank details")
    ODD_VALUE = "odd_value", pgettext_lazy("flag of a line", "Odd text or amount")
    CREDIT_NOTE = "credit_note", pgettext_lazy("flag of a line", "Credit note")
    LARGE = "large", pgettext_lazy("flag of a line", "Large amount")
    NEW_PAYEE = "new_payee", pgettext_lazy("flag of a line", "New payee")


class Batch(models.Model):
    """Many calls of one tool with one review. Its request has the same id."""

    id = models.UUIDField(primary_key=True, default=uuid4)
    task = models.ForeignKey(Task, models.PROTECT, related_name="batches")
    # The position of its step.
    position = models.IntegerField()
    tool = AnyText()
    title = AnyText()
    at_once = models.IntegerField()
    # What the `with` blocks around it say, for each line's call.
    blocks = AnyJson()
    has_amounts = models.BooleanField()
    # If some line's amount is redacted, the totals stay out of the trail.
    has_secret_amounts = models.BooleanField(default=False)
    # The version under which its lines were put into tranches. None if that has to be done again.
    # Lines start only while this is the version in force.
    policy_version = models.PositiveIntegerField(null=True)
    created_at = models.DateTimeField(db_default=Now())
    finished_at = models.DateTimeField(null=True)

    class Meta:
        indexes = [models.Index(fields=["task"], condition=Q(finished_at=None), name="batch_open")]

    def __str__(self) -> str:
        return self.title


class Line(models.Model):
    """One call of a batch. It gets a task of its own when it is approved and its turn has come."""

    batch = models.ForeignKey(Batch, models.CASCADE, related_name="lines", db_index=False)
    number = models.IntegerField()
    status = models.TextField(choices=LineStatus.choices, default=LineStatus.PENDING)
    error = TextOrMessageField(default="")
    # If it was stopped when it had a task: the status that it gets, unless its call has been made.
    stopped_as = models.TextField(choices=LineStatus.choices, default="")
    # None until it has first been judged, and if the policy denies it.
    tranche = models.ForeignKey(Tranche, models.PROTECT, null=True, db_index=False)
    # The votes of its tranche no longer cover it. It stays there until it gets another, so that a
    # rejection or a recall in between still reaches it.
    needs_new_votes = models.BooleanField(default=False)
    task = models.OneToOneField(Task, models.PROTECT, null=True, related_name="line")
    # A `CallState`, if its status does not say all. Its call may have been undone, for one.
    call_state = models.TextField(default="")

    args = AnyJson()
    evidence = AnyJson(default=list)
    # Of its arguments and its evidence.
    digest = models.TextField()
    summary = AnyText()
    amount = AnyDecimal(null=True)
    currency = models.TextField(default="")
    # The parent's secrets that it quotes.
    secrets = AnyJson(default=list)

    # What the gate said of it, under this version of the policy. None if it has to be judged.
    policy_version = models.PositiveIntegerField(null=True)
    reasons = MessageListField(default=list)
    grounds = AnyJson(default=list)
    # The names of the rules that review it.
    rules = AnyJson(default=list)
    # The rules that it would meet with a larger amount, each with some such amounts.
    total_rules = AnyJson(default=dict)
    # Its key under each limit that counts it; see `batch_totals`.
    limit_keys = models.JSONField(default=dict)

    # What the page sorts, filters and searches by.
    payee = AnyText(default="")
    reference = AnyText(default="")
    search = AnyText()
    flags = ArrayField(models.TextField(choices=Flag.choices), default=list)
    notes = MessageListField(default=list)
    # Lines that repeat each other have the same one.
    repeat_key = models.TextField()

    class Meta:
        indexes = [
            models.Index(
                fields=["batch", "status", "number"],
                condition=Q(status__in=OPEN_LINES),
                name="line_open",
            )
        ]
        constraints = [
            models.UniqueConstraint(fields=["batch", "number"], name="one_line_per_number")
        ]

    def __str__(self) -> str:
        return f"line {self.number}"

    @property
    def money(self) -> Money | None:
        return None if self.amount is None else Money(self.amount, self.currency)


class DropList(models.Model):
    """The lines that one reviewer has marked on a batch's page. Their approval drops them."""

    batch = models.ForeignKey(Batch, models.CASCADE, related_name="+", db_index=False)
    user = models.ForeignKey(User, models.CASCADE, related_name="+")
    numbers = ArrayField(models.IntegerField(), default=list)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["batch", "user"], name="one_drop_list_each")]

    def __str__(self) -> str:
        return f"{len(self.numbers)} lines of {self.batch_id}"
