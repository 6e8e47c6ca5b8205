from django.db import models


class Heartbeat(models.Model):
    """A worker or clock that is alive until this runs out."""

    name = models.TextField(primary_key=True)
    part = models.TextField()
    expires_at = models.DateTimeField()

    def __str__(self) -> str:
        return f"{self.part} {self.name}"
