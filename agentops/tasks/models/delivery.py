"""The events that have been sent to tasks. `tasks.sent_events` writes them."""

from django.db import models
from django.db.models import Q

from agentops.tasks.models.task import Task
from audit.fields import AnyJson, AnyText
from audit.now import Now


class Delivery(models.Model):
    """An event that was sent to a task, kept until a `run.wait_for` takes it."""

    task = models.ForeignKey(Task, models.CASCADE, related_name="deliveries")
    name = models.TextField()
    payload = AnyJson()
    sender = AnyText()
    idempotency_key = AnyText(default="")
    at = models.DateTimeField(db_default=Now())
    is_taken = models.BooleanField(default=False)

    class Meta:
        # A key is looked for in all tasks of a chain, which may be very many.
        indexes = [
            models.Index(
                fields=["idempotency_key"], condition=~Q(idempotency_key=""), name="delivery_by_key"
            )
        ]
        constraints = [
            models.UniqueConstraint(
                name="one_delivery_per_idempotency_key",
                fields=["task", "sender", "idempotency_key"],
                condition=~Q(idempotency_key=""),
            )
        ]

    def __str__(self) -> str:
        return self.name
