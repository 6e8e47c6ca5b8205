from django.db import models
from django.db.models import Q

from audit.fields import AnyText
from audit.now import Now


class Alert(models.Model):
    """Trouble that a person should look into. It is open until `resolved_at` is set."""

    kind = models.TextField()
    team = models.TextField(default="", db_default="")
    priority = models.TextField()
    text = AnyText()
    # The page on which to look into it.
    path = models.TextField()
    opened_at = models.DateTimeField(db_default=Now(), db_index=True)
    # When its cause was last there.
    seen_at = models.DateTimeField(db_default=Now())
    acknowledged_by = models.TextField(default="")
    acknowledged_at = models.DateTimeField(null=True)
    resolved_at = models.DateTimeField(null=True)

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=["kind"], condition=Q(resolved_at=None), name="one_open_alert_per_kind"
            )
        ]

    def __str__(self) -> str:
        return f"{self.priority}: {self.text}"
