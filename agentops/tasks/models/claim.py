from django.contrib.postgres.fields import ArrayField
from django.db import models

from agentops.tasks.models.task import Task
from audit.fields import AnyJson, AnyText


class Claim(models.Model):
    """A call of a `unique` tool that is under way or done. It outlives the call's steps."""

    # Digests: of the tool with the business object's name, and of all the arguments.
    key = models.TextField()
    arguments = models.TextField()
    task = models.ForeignKey(Task, models.PROTECT, related_name="claims")
    position = models.PositiveIntegerField()
    summary = AnyText()
    # False while the call, or its undoing, is under way.
    is_done = models.BooleanField(default=False)
    output = AnyJson(default=None)
    error = AnyText(default="")
    # The tasks that were given this result, and so count on the effect.
    repeated_by = ArrayField(models.UUIDField(), default=list)

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["key", "arguments"], name="one_claim_per_call")
        ]

    def __str__(self) -> str:
        return self.summary
