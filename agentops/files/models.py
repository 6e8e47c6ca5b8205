"""The record of who has supplied a file."""

from collections.abc import Iterable

from django.db import models

from agentops.accounts.models import User
from audit.file_contents import MAX_ROWS_IN_A_STATEMENT
from audit.now import Now


class Supply(models.Model):
    """Says that a user has uploaded a file, or that a task has made it or was given it.

    A task's row stays when the content is archived, so the same people see it after a restore.
    """

    sha256 = models.TextField()
    uploader = models.ForeignKey(User, models.CASCADE, null=True, related_name="+", db_index=False)
    # By name, because submitting a task imports this module.
    task = models.ForeignKey("tasks.Task", models.CASCADE, null=True, related_name="+")
    # The task's team. An upload has none, and only its uploader sees it.
    team = models.TextField(default="")
    at = models.DateTimeField(db_default=Now())

    class Meta:
        indexes = [models.Index(fields=["sha256", "team"], name="supply_by_team")]
        constraints = [
            models.UniqueConstraint(fields=["sha256", "task"], name="one_supply_for_a_task"),
            models.UniqueConstraint(fields=["sha256", "uploader"], name="one_supply_for_a_user"),
            models.CheckConstraint(
                condition=models.Q(task__isnull=True) ^ models.Q(uploader__isnull=True),
                name="supplied_by_task_or_user",
            ),
        ]

    def __str__(self) -> str:
        return f"{self.sha256} from {self.task_id or self.uploader}"


def add_supplies(digests: Iterable[str], **supplier: object) -> None:
    """Store a supply of each file with these fields, unless its task or uploader has one."""
    supplies = [Supply(sha256=sha256, **supplier) for sha256 in digests]
    Supply.objects.bulk_create(supplies, MAX_ROWS_IN_A_STATEMENT, ignore_conflicts=True)
