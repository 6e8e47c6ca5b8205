from django.db import models


class Heartbeat(models.Model):
    """A worker or clock that is alive until this runs out."""

    name = models.TextField(primary_key=True)
    part = models.TextField()
    # The console has to say so, even if its own settings do not.
    auto_approves = models.BooleanField(default=False)
    expires_at = models.DateTimeField()

    def __str__(self) -> str:
        return f"{self.part} {self.name}"
