"""Alerts, and the totals from which the figures are read."""

from django.contrib.postgres.fields import ArrayField
from django.db import models
from django.db.models import Q

from audit.fields import AnyDecimal, AnyText, MessageField
from audit.now import Now


class Alert(models.Model):
    """Trouble that a person should look into. It is open until `resolved_at` is set."""

    kind = models.TextField()
    team = models.TextField(default="", db_default="")
    priority = models.TextField()
    text = MessageField()
    # The page on which to look into it.
    path = models.TextField()
    opened_at = models.DateTimeField(db_default=Now(), db_index=True)
    # When its cause was last there.
    seen_at = models.DateTimeField(db_default=Now())
    acknowledged_by = models.TextField(default="")
    acknowledged_at = models.DateTimeField(null=True)
    resolved_at = models.DateTimeField(null=True)

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=["kind"], condition=Q(resolved_at=None), name="one_open_alert_per_kind"
            )
        ]

    def __str__(self) -> str:
        return f"{self.priority}: {self.text}"


class UsageTotal(models.Model):
    """What the model replies of one minute have used, in one workflow and team.

    `agentops_record` adds each reply in the transaction of its checkpoint, so none counts twice.
    """

    minute = models.DateTimeField()
    workflow = AnyText()
    team = models.TextField()
    input_tokens = models.BigIntegerField()
    output_tokens = models.BigIntegerField()
    # In US dollars, of the replies that have a price. `unpriced` counts the others.
    cost = AnyDecimal()
    unpriced = models.IntegerField()

    class Meta:
        constraints = [
            # Also the index for a time range.
            models.UniqueConstraint(
                fields=["minute", "workflow", "team"], name="one_usage_total_per_minute"
            )
        ]

    def __str__(self) -> str:
        return f"{self.workflow} at {self.minute}"


class TaskSums(models.Model):
    """The sums of some tasks that ended alike in one hour. The fields are named as a task's are."""

    hour = models.DateTimeField()
    workflow = AnyText()
    team = models.TextField()
    state = models.TextField()
    traits = ArrayField(models.TextField())

    tasks = models.IntegerField()
    queue_delay = models.DurationField()
    recoveries = models.IntegerField()
    recovery_time = models.DurationField()
    compensations = models.IntegerField()
    failed_compensations = models.IntegerField()

    class Meta:
        abstract = True

    def __str__(self) -> str:
        return f"{self.tasks} of {self.workflow} at {self.hour}"


class TaskTotal(TaskSums):
    """All such tasks, apart from the changes that have yet to be added. See `task_totals`."""

    class Meta:
        constraints = [
            # Also the index for a time range.
            models.UniqueConstraint(
                fields=["hour", "workflow", "team", "state", "traits"],
                name="one_task_total_per_hour",
            )
        ]


class TaskTotalChange(TaskSums):
    """One task that has to be added to its total, or, with negative figures, taken from it."""
