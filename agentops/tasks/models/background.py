"""The tables of background work: failing jobs, live processes and schedules."""

from django.db import models

from agentops.tasks.wording import Outage
from audit.fields import AnyText
from audit.text_or_message import TextOrMessageField


class JobFailure(models.Model):
    """A background job that is failing in one process, which renews this row while it does."""

    process = models.TextField()
    job = models.TextField()
    # The item that has failed for longest. It is empty if the job fails as a whole.
    item = AnyText()
    error = AnyText()
    # How many of the job's items are failing.
    count = models.PositiveIntegerField()
    since = models.DateTimeField()
    expires_at = models.DateTimeField()

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["process", "job"], name="one_failure_per_job")
        ]

    def __str__(self) -> str:
        # The error is left out, because this sentence is sealed in the trail and sent to chats.
        if not self.item:
            return Outage.JOB_FAILS(job=self.job)
        if self.count <= 1:
            return Outage.JOB_FAILS_ON_ITEM(job=self.job, item=self.item)
        return Outage.JOB_FAILS_ON_ITEMS(job=self.job, item=self.item, count=f"{self.count - 1:,}")

    def without_details(self) -> "JobFailure":
        """Return a copy without the item and the error, either of which may be any team's."""
        return JobFailure(process=self.process, job=self.job, count=self.count, since=self.since)


class Heartbeat(models.Model):
    """A worker, clock or process of a host that is alive until this runs out."""

    name = models.TextField(primary_key=True)
    part = models.TextField()
    # The console has to say so, even if its own settings do not.
    auto_approves = models.BooleanField(default=False)
    # A worker's version of each workflow, by name.
    code_versions = models.JSONField(default=dict, db_default={})
    code_loaded_at = models.DateTimeField(null=True)
    # For a host: the name of its user, and the functions that it serves.
    host = AnyText(default="", db_default="")
    functions = models.JSONField(default=list, db_default=[])
    expires_at = models.DateTimeField()

    def __str__(self) -> str:
        return f"{self.part} {self.name}"


class Schedule(models.Model):
    """How far a workflow's schedule has got. The code says when its slots are."""

    workflow = models.TextField(primary_key=True)
    cron = models.TextField()
    # No slot up to this moment will fire.
    through = models.DateTimeField()
    # Who paused it and why; empty unless it is paused.
    pause = TextOrMessageField(default="")

    def __str__(self) -> str:
        return self.workflow
