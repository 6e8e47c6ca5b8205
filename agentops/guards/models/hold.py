from django.db import models

from agentops.sdk.money import MAX_DIGITS
from agentops.tasks.models import Task
from audit.fields import AnyText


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
