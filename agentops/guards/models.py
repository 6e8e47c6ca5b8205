"""The tables of the guards: the policy, the kill switch, breakers, and what limits count."""

import pgtrigger
from django.contrib.postgres.indexes import GinIndex
from django.db import models
from django.db.models import Q
from django.utils.translation import pgettext_lazy

from agentops.guards.wording import ChangeNote
from agentops.sdk.money import MAX_DIGITS
from agentops.tasks.models import Task
from approvals.models import Approval
from audit.fields import AnyText, MessageField
from audit.messages import Message
from audit.now import Now


class PolicyVersion(models.Model):
    """One version of the policy. The highest is in force; with none, the defaults are version 0."""

    number = models.PositiveIntegerField(primary_key=True)
    source = AnyText()
    by = AnyText()
    at = models.DateTimeField(db_default=Now())

    def __str__(self) -> str:
        return f"version {self.number}"


class Halt(models.Model):
    """The kill switch is tripped while this table has its one row."""

    id = models.BooleanField(primary_key=True, default=True)
    by = AnyText()
    reason = AnyText()
    at = models.DateTimeField(db_default=Now())

    class Meta:
        constraints = [models.CheckConstraint(name="at_most_one_halt", condition=models.Q(id=True))]

    def __str__(self) -> str:
        return str(self.description)

    @property
    def description(self) -> Message:
        return ChangeNote.HALTED_BY(person=self.by, reason=self.reason)

    @property
    def trip(self) -> str:
        """A text that tells this trip of the switch from any other."""
        return f"{self.at.timestamp():.6f}"


class Scope(models.TextChoices):
    """What a breaker covers."""

    TOOL = "tool"
    WORKFLOW = "workflow"
    TEAM = "team"


SCOPE_NAMES = {
    Scope.TOOL: pgettext_lazy("what a breaker covers", "tool"),
    Scope.WORKFLOW: pgettext_lazy("what a breaker covers", "workflow"),
    Scope.TEAM: pgettext_lazy("what a breaker covers", "team"),
}


def scope_name(scope: str) -> str:
    """Return a scope as a word of the active language."""
    return str(SCOPE_NAMES[Scope(scope)])


class Cause(models.TextChoices):
    """What opens a breaker: failures in a row, an operator, an unusual amount or pace."""

    FAILURES = "failures"
    HAND = "hand"
    AMOUNT = "amount"
    PACE = "pace"


class Breaker(models.Model):
    """The state of a tool's, workflow's or team's breaker, for one cause.

    Each of those has a row for each cause, and any row that is open holds its attempts.
    """

    scope = models.TextField(choices=Scope.choices)
    name = models.TextField()
    cause = models.TextField(choices=Cause.choices)
    # For an amount: the request that it waits for.
    approval = models.ForeignKey(Approval, models.CASCADE, null=True, related_name="+")
    # For an amount: the team of that request. The breaker then holds only that team's tasks.
    team = models.TextField(default="", db_default="")
    failures = models.PositiveIntegerField(default=0)
    last_error = MessageField(default="")
    opened_at = models.DateTimeField(null=True)
    reason = MessageField(default="")
    # While it is open, one attempt may pass at `next_at`, which then moves on by `gap`.
    next_at = models.DateTimeField(null=True)
    gap = models.DurationField(null=True)
    # The task that passed last.
    probe = models.UUIDField(null=True)

    class Meta:
        constraints = [
            models.UniqueConstraint(
                name="one_breaker_per_cause",
                fields=["scope", "name", "cause", "approval"],
                nulls_distinct=False,
            )
        ]

    def __str__(self) -> str:
        return f"the breaker of the {self.scope} {self.name}"

    @property
    def state(self) -> str:
        """One of "closed", "open", "half_open" (a probe is under way) and "throttled"."""
        if self.opened_at is None:
            return "closed"
        if self.cause == Cause.PACE:
            return "throttled"
        return "half_open" if self.probe else "open"


class Pace(models.Model):
    """How many attempts a workflow started in one minute."""

    workflow = models.TextField()
    minute = models.DateTimeField(db_index=True)
    calls = models.PositiveIntegerField()
    # False if it was throttled, and true if an operator then accepted that pace.
    is_accepted = models.BooleanField(null=True)

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["workflow", "minute"], name="one_pace_per_minute")
        ]

    def __str__(self) -> str:
        return f"{self.workflow} at {self.minute}"


class UseOutcome(models.TextChoices):
    """What became of a use. It is OPEN until its step has finished."""

    OPEN = "open"
    HAPPENED = "happened"
    UNDONE = "undone"
    # It surely did not happen. Limits count all the others.
    FREED = "freed"


class Use(models.Model):
    """A step that was admitted, as limits and `first_seen` need it. It outlives the step.

    It names no limit, so one that is added or renamed still counts what came before.
    """

    # The step's idempotency key, which stays the same across retries and in a second run.
    key = models.TextField(primary_key=True)
    task = models.UUIDField()
    team = models.TextField(default="", db_default="")
    tool = models.TextField()
    amount = models.DecimalField(max_digits=2 * MAX_DIGITS, decimal_places=MAX_DIGITS, null=True)
    currency = models.TextField()
    # Digests of its arguments, workflow and user; see `CallFacts.marks`.
    marks = models.JSONField()
    outcome = models.TextField(choices=UseOutcome.choices, db_column="fate")
    # When its latest attempt started, and until when that attempt counts as running.
    at = models.DateTimeField()
    running_until = models.DateTimeField(null=True)
    # Set for a read, which is kept only while a limit counts it.
    expires_at = models.DateTimeField(null=True)

    class Meta:
        indexes = [
            models.Index(fields=["tool", "at"], name="use_in_window"),
            models.Index(fields=["at"], name="use_by_age"),
            GinIndex(fields=["marks"], opclasses=["jsonb_path_ops"], name="use_by_mark"),
            models.Index(
                fields=["tool", "currency", "amount"],
                condition=Q(amount__isnull=False),
                name="use_by_amount",
            ),
            models.Index(
                fields=["tool"], condition=Q(running_until__isnull=False), name="use_running"
            ),
            models.Index(
                fields=["expires_at"], condition=Q(expires_at__isnull=False), name="use_to_prune"
            ),
        ]
        triggers = [
            pgtrigger.Trigger(
                name="add_to_totals",
                when=pgtrigger.After,
                operation=pgtrigger.Insert,
                func="PERFORM agentops_correct_totals(NEW, 1); RETURN NULL;",
            ),
            pgtrigger.Trigger(
                name="change_in_totals",
                when=pgtrigger.After,
                operation=pgtrigger.Update,
                condition=pgtrigger.Condition(
                    "((OLD.at, OLD.fate = 'freed', OLD.marks, OLD.tool, OLD.amount, OLD.currency) "
                    "IS DISTINCT FROM "
                    "(NEW.at, NEW.fate = 'freed', NEW.marks, NEW.tool, NEW.amount, NEW.currency))"
                ),
                func="PERFORM agentops_correct_totals(OLD, -1), agentops_correct_totals(NEW, 1); "
                "RETURN NULL;",
            ),
            pgtrigger.Trigger(
                name="take_from_totals",
                when=pgtrigger.After,
                operation=pgtrigger.Delete,
                func="PERFORM agentops_correct_totals(OLD, -1); RETURN NULL;",
            ),
        ]

    def __str__(self) -> str:
        return f"{self.tool} at {self.at}"


class RunningTotal(models.Model):
    """The sum of the uses that one limit counts for one key, after `starts_at` and up to `ends_at`.

    It only saves time; `guards.running_totals` says how.
    """

    # The digest of `definition`, which is a `limits.Counting`.
    key = models.TextField(unique=True)
    definition = models.JSONField()
    policy_version = models.PositiveIntegerField()
    starts_at = models.DateTimeField()
    ends_at = models.DateTimeField(db_index=True)
    total = models.DecimalField(max_digits=3 * MAX_DIGITS, decimal_places=MAX_DIGITS)

    def __str__(self) -> str:
        return f"total of {self.definition['name']}"


class TotalCorrection(models.Model):
    """What has to be added to a running total, because a use within its span has changed."""

    total = models.ForeignKey(
        RunningTotal, models.DO_NOTHING, related_name="+", db_constraint=False
    )
    quantity = models.DecimalField(max_digits=2 * MAX_DIGITS, decimal_places=MAX_DIGITS)

    def __str__(self) -> str:
        return f"correction of {self.quantity}"


class Recheck(models.Model):
    """A task that waits for an approval, and that the gate has yet to judge by a new policy."""

    task = models.UUIDField(primary_key=True)

    def __str__(self) -> str:
        return f"recheck of {self.task}"


class Hold(models.Model):
    """The breaker or limit that a task waits for. It means nothing once the task has moved on."""

    task = models.OneToOneField(Task, models.CASCADE, primary_key=True, related_name="+")
    breaker_id = models.BigIntegerField(null=True)
    policy_version = models.PositiveIntegerField(null=True)
    limit = AnyText(default="")
    marks = models.JSONField(default=dict)
    currency = models.TextField(default="")
    cost = models.DecimalField(max_digits=2 * MAX_DIGITS, decimal_places=MAX_DIGITS, default=1)

    def __str__(self) -> str:
        return f"hold on {self.task_id}"
