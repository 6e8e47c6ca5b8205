"""The work that a task has for a host. `engine.hosted_calls` says how it moves."""

from typing import Self
from uuid import uuid4

from django.db import models
from django.db.models import Q

from agentops.tasks.models.task import Task
from audit.fields import AnyJson, AnyText
from audit.now import Now


class HostCallStatus(models.TextChoices):
    OFFERED = "offered"
    # It could not be claimed as it stood, so a worker has to look at its task again.
    RETURNED = "returned"
    CLAIMED = "claimed"
    ANSWERED = "answered"
    # Its attempt has ended. An answer that still comes is a late one.
    CLOSED = "closed"


class HostCalls(models.QuerySet["HostCall"]):
    def attempts(self) -> Self:
        return self.filter(question="")

    def hooks(self) -> Self:
        return self.exclude(question="")


class HostCall(models.Model):
    """One attempt of a hosted tool, or one run of a hook. Whoever changes it locks its task."""

    id = models.UUIDField(primary_key=True, default=uuid4)
    task = models.ForeignKey(Task, models.CASCADE, related_name="host_calls")
    position = models.IntegerField()
    attempt = models.IntegerField()
    # The name of the user who may claim it.
    host = AnyText()
    # Such as "refund", "refund.undo" or "refund.verify".
    function = models.TextField()
    arguments = AnyJson(default=None)
    idempotency_key = models.TextField()
    timeout = models.FloatField()
    # For an attempt: the fields with which to admit it. None for a hook.
    admission = AnyJson(default=None)
    # For a hook: a digest of what it is asked, so that its answer serves for nothing else.
    question = models.TextField(default="")

    status = models.TextField(choices=HostCallStatus.choices, default=HostCallStatus.OFFERED)
    offered_at = models.DateTimeField(db_default=Now())
    # Set if it was returned only for its age, and so is about to be offered again.
    keeps_place_until = models.DateTimeField(null=True)
    # If admission has refused it: the status that it gave, and which breaker or limit objected.
    refusal = AnyJson(default=None)
    # A digest that is new for each claim, so that a claim whose response was lost can be repeated.
    claimant = models.TextField(default="")
    claimed_at = models.DateTimeField(null=True)
    deadline = models.DateTimeField(null=True)
    # A `hosted_calls.Report`.
    report = AnyJson(default=None)
    answered_at = models.DateTimeField(null=True)

    objects = HostCalls.as_manager()

    class Meta:
        indexes = [
            models.Index(
                fields=["host", "offered_at"],
                condition=Q(status__in=["offered", "returned"]),
                name="host_call_unclaimed",
            ),
            models.Index(
                fields=["claimant"], condition=Q(status="claimed"), name="host_call_claimed"
            ),
        ]

    def __str__(self) -> str:
        return f"{self.function} at {self.host}"

    @property
    def is_hook(self) -> bool:
        return bool(self.question)
