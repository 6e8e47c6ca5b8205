from datetime import timedelta

from django.db import models
from django.db.models import Q

from agentops.tasks.models.task import Task
from approvals.models import Approval
from audit.fields import AnyJson, AnyText
from audit.now import Now


class StepStatus(models.TextChoices):
    PENDING = "pending"
    RUNNING = "running"
    UNKNOWN = "unknown"
    SUCCEEDED = "succeeded"
    FAILED = "failed"


class Step(models.Model):
    """One call within a task. Once it has succeeded or failed, it is that call's checkpoint."""

    task = models.ForeignKey(Task, models.CASCADE, related_name="steps", db_index=False)
    position = models.PositiveIntegerField()
    tool = AnyText()
    effect = models.TextField()
    # The digest of the call as the workflow made it, which every replay must match.
    proposal = models.TextField()
    input = AnyJson()
    idempotency_key = models.TextField()
    summary = AnyText()
    reasoning = AnyText(default="")
    confidence = models.FloatField(null=True)

    status = models.TextField(choices=StepStatus.choices, default=StepStatus.PENDING)
    tries = models.PositiveIntegerField(default=0)
    # Some attempt may have had its effect, and nothing since has said whether it did.
    in_doubt = models.BooleanField(default=False)
    retry_at = models.DateTimeField(null=True)
    output = AnyJson(default=None)
    error_kind = AnyText(default="")
    error = AnyText(default="")
    # The latest request about this step: to allow the call, or to settle its outcome.
    approval = models.ForeignKey(
        Approval, models.PROTECT, null=True, related_name="+", db_index=False
    )
    created_at = models.DateTimeField(db_default=Now())
    finished_at = models.DateTimeField(null=True)

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["task", "position"], name="one_step_per_position"),
            models.CheckConstraint(
                name="a_step_in_doubt_has_no_checkpoint",
                condition=Q(in_doubt=False) | Q(finished_at__isnull=True),
            ),
        ]

    def __str__(self) -> str:
        return f"step {self.position} ({self.tool})"

    @property
    def is_finished(self) -> bool:
        return self.status in (StepStatus.SUCCEEDED, StepStatus.FAILED)

    @property
    def had_effect(self) -> bool:
        return self.effect != "read" and self.status == StepStatus.SUCCEEDED

    @property
    def duration(self) -> timedelta:
        """The time spent in attempts, without the waits between them."""
        return sum(
            (attempt.duration or timedelta() for attempt in self.attempts.all()), timedelta()
        )

    def late_success(self) -> "Attempt | None":
        return self.attempts.filter(late_outcome=Outcome.SUCCEEDED).first()


class Outcome(models.TextChoices):
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    IN_DOUBT = "in_doubt", "In doubt"


class Attempt(models.Model):
    step = models.ForeignKey(Step, models.CASCADE, related_name="attempts", db_index=False)
    number = models.PositiveIntegerField()
    worker = models.TextField()
    started_at = models.DateTimeField()
    deadline = models.DateTimeField()
    outcome = models.TextField(choices=Outcome.choices, default=Outcome.RUNNING)
    duration = models.DurationField(null=True)
    error = AnyText(db_default="")
    # The engine stopped waiting for the tool, which may nevertheless still be running.
    abandoned = models.BooleanField(db_default=False)
    # What the tool answered after the engine had given the attempt up.
    late_outcome = models.TextField(choices=Outcome.choices, db_default="")
    late_output = AnyJson(db_default=models.Value("null", models.TextField()))
    late_error = AnyText(db_default="")

    class Meta:
        ordering = ["step_id", "number"]
        indexes = [
            models.Index(
                fields=["worker"],
                condition=Q(abandoned=True, late_outcome=""),
                name="attempt_unanswered",
            )
        ]
        constraints = [
            models.UniqueConstraint(fields=["step", "number"], name="one_attempt_per_number"),
            # Also the index for the attempts in flight.
            models.UniqueConstraint(
                fields=["step"], condition=Q(outcome=Outcome.RUNNING), name="one_attempt_in_flight"
            ),
        ]

    def __str__(self) -> str:
        return f"attempt {self.number}"
