from django.db import models

from approvals.models import Approval
from audit.fields import AnyText


class Scope(models.TextChoices):
    TOOL = "tool"
    WORKFLOW = "workflow"


class Cause(models.TextChoices):
    FAILURES = "failures"
    HAND = "hand"
    AMOUNT = "amount"
    PACE = "pace"


class Breaker(models.Model):
    """A tool or workflow has one for each cause, and any that is open holds its attempts."""

    scope = models.TextField(choices=Scope.choices)
    name = models.TextField()
    cause = models.TextField(choices=Cause.choices)
    # For an amount: the request that it waits for.
    approval = models.ForeignKey(Approval, models.CASCADE, null=True, related_name="+")
    failures = models.PositiveIntegerField(default=0)
    last_error = AnyText(default="")
    opened_at = models.DateTimeField(null=True)
    reason = AnyText(default="")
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
        if self.opened_at is None:
            return "closed"
        return "throttled" if self.cause == Cause.PACE else "half_open" if self.probe else "open"


class Pace(models.Model):
    """How many attempts a workflow started in one minute."""

    workflow = models.TextField()
    minute = models.DateTimeField(db_index=True)
    calls = models.PositiveIntegerField()
    # False if it was throttled, and true if an operator then let that pace stand.
    is_accepted = models.BooleanField(null=True)

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["workflow", "minute"], name="one_pace_per_minute")
        ]

    def __str__(self) -> str:
        return f"{self.workflow} at {self.minute}"
