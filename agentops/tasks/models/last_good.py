"""The stored results of reads, for tools that may fall back on them."""

from django.db import models

from audit.fields import AnyJson


class LastGood(models.Model):
    """The latest result of a read, which may stand in while the tool is down."""

    key = models.TextField(primary_key=True)
    output = AnyJson()
    at = models.DateTimeField()
    expires_at = models.DateTimeField(db_index=True)

    def __str__(self) -> str:
        return f"result of {self.at}"
