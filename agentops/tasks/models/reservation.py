"""What keeps a `unique` tool from acting twice on one business object. See `engine.unique`."""

from django.db import models

from agentops.tasks.models.task import Task
from audit.fields import AnyJson, AnyText


class Reservation(models.Model):
    """A call of a `unique` tool that is under way or done. It outlives the call's steps."""

    # The digest of the tool's name with the business object's.
    key = models.TextField()
    # The digest of all the arguments, and of the task's team if it has one.
    arguments = models.TextField()
    task = models.ForeignKey(Task, models.PROTECT, related_name="reservations")
    position = models.PositiveIntegerField()
    summary = AnyText()
    # False while the call, or its undoing, is under way.
    is_done = models.BooleanField(default=False)
    # The tool that gave the result, which may be a fallback.
    tool = AnyText(default="")
    output = AnyJson(default=None)
    error = AnyText(default="")

    class Meta:
        db_table = "tasks_claim"
        constraints = [
            models.UniqueConstraint(fields=["key", "arguments"], name="one_claim_per_call")
        ]

    def __str__(self) -> str:
        return self.summary


class Repeat(models.Model):
    """A step that was given an earlier call's result, and relies on that effect from then on."""

    reservation = models.ForeignKey(
        Reservation, models.CASCADE, related_name="repeats", db_column="claim_id"
    )
    task = models.ForeignKey(Task, models.PROTECT, related_name="repeats")
    position = models.PositiveIntegerField()

    def __str__(self) -> str:
        return f"repeat of {self.reservation}"
