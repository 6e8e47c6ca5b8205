from django.db import models

from audit.fields import AnyText
from audit.now import Now


class PolicyVersion(models.Model):
    """The highest is in force. With none, the defaults are version 0."""

    number = models.PositiveIntegerField(primary_key=True)
    source = AnyText()
    by = AnyText()
    at = models.DateTimeField(db_default=Now())

    def __str__(self) -> str:
        return f"version {self.number}"
