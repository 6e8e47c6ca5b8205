"""What a task has said about how far it is. `engine.progress` writes it."""

from django.db import models

from agentops.tasks.models.task import Task
from audit.fields import AnyText
from audit.now import Now


class ProgressReport(models.Model):
    """One call of `run.progress` or `current_step().progress`. It is no checkpoint."""

    task = models.ForeignKey(Task, models.CASCADE, related_name="progress_reports", db_index=False)
    # The position of the step that was under way, or else of the next one.
    position = models.IntegerField()
    text = AnyText()
    done = models.FloatField(null=True)
    total = models.FloatField(null=True)
    at = models.DateTimeField(db_default=Now())

    class Meta:
        indexes = [models.Index(fields=["task", "id"], name="progress_of_task")]

    def __str__(self) -> str:
        numbers = " of ".join(f"{n:,.10g}" for n in (self.done, self.total) if n is not None)
        return f"{self.text}: {numbers}" if self.done is not None else self.text
