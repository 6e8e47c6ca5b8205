import pgtrigger
from django.contrib.postgres.indexes import GinIndex
from django.db import models
from django.db.models.functions import Upper

from audit.fields import AnyJson, AnyText
from audit.now import Now


class Event(models.Model):
    at = models.DateTimeField(db_default=Now())
    action = AnyText()
    actor = AnyText()
    via = models.TextField()
    # Labels and not foreign keys: the trail outlives what it describes.
    task = models.UUIDField(null=True)
    tool = AnyText(default="")
    body = AnyJson()
    search = models.TextField()

    class Meta:
        indexes = [
            models.Index(fields=["at"], name="event_by_time"),
            models.Index(fields=["task", "id"], name="event_by_task"),
            models.Index(fields=["actor", "id"], name="event_by_actor"),
            models.Index(Upper("tool"), "id", name="event_by_tool"),
            GinIndex(fields=["search"], opclasses=["gin_trgm_ops"], name="event_by_text"),
        ]
        triggers = [
            pgtrigger.Trigger(
                name="append_only",
                level=pgtrigger.Statement,
                when=pgtrigger.Before,
                operation=pgtrigger.Update | pgtrigger.Delete | pgtrigger.Truncate,
                func="RAISE EXCEPTION 'The audit trail is append-only';",
            ),
            pgtrigger.Trigger(
                name="mark_pending",
                level=pgtrigger.Statement,
                when=pgtrigger.After,
                operation=pgtrigger.Insert,
                referencing=pgtrigger.Referencing(new="added"),
                func="INSERT INTO audit_pending (event_id) SELECT id FROM added; RETURN NULL;",
            ),
        ]

    def __str__(self) -> str:
        return f"{self.action} by {self.actor}"


class Pending(models.Model):
    """An event that the clock has yet to take. Ids commit out of order, so no cursor would do."""

    event_id = models.BigIntegerField(primary_key=True)

    def __str__(self) -> str:
        return f"event {self.event_id}"
