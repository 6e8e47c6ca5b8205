from django.db import models

from audit.fields import AnyText


class Schedule(models.Model):
    """How far a workflow's schedule has got. The code says when its slots are."""

    workflow = models.TextField(primary_key=True)
    cron = models.TextField()
    # No slot up to this moment will fire.
    through = models.DateTimeField()
    # Who paused it and why; empty unless it is paused.
    pause = AnyText(default="")

    def __str__(self) -> str:
        return self.workflow
