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
    # The tool that gave the result, which may be a fallback.
    tool = AnyText(default="")
    output = AnyJson(default=None)
    error = AnyText(default="")

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["key", "arguments"], name="one_claim_per_call")
        ]

    def __str__(self) -> str:
        return self.summary


class Repeat(models.Model):
    """A step that was given a claim's result, and counts on its effect until it is rolled back."""

    claim = models.ForeignKey(Claim, models.CASCADE, related_name="repeats")
    task = models.ForeignKey(Task, models.PROTECT, related_name="repeats")
    position = models.PositiveIntegerField()

    def __str__(self) -> str:
        return f"repeat of {self.claim}"
