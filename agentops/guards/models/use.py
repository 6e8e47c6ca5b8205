from django.contrib.postgres.indexes import GinIndex
from django.db import models
from django.db.models import Q

from agentops.sdk.money import MAX_DIGITS


class UseOutcome(models.TextChoices):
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
    tool = models.TextField()
    amount = models.DecimalField(max_digits=2 * MAX_DIGITS, decimal_places=MAX_DIGITS, null=True)
    currency = models.TextField()
    # Digests of its arguments, workflow and user; see `Facts.marks`.
    marks = models.JSONField()
    outcome = models.TextField(choices=UseOutcome.choices, db_column="fate")
    # Of its latest attempt.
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

    def __str__(self) -> str:
        return f"{self.tool} at {self.at}"
