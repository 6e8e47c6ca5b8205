"""The trail's tables. Triggers keep events, leaves, nodes and seals from being changed."""

from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import pgtrigger
from django.contrib.postgres.fields import ArrayField
from django.contrib.postgres.functions import RandomUUID
from django.contrib.postgres.indexes import GinIndex
from django.db import models
from django.db.models import Q

from audit.fields import AnyJson, AnyText, EventBody
from audit.messages import MESSAGE_SUFFIX, Message, from_json
from audit.now import Now
from audit.text import storable


def _refuse(
    name: str, operation: pgtrigger.core.Operation | pgtrigger.core.Operations
) -> pgtrigger.Trigger:
    """Return a trigger that makes these operations on a table fail."""
    return pgtrigger.Trigger(
        name=name,
        level=pgtrigger.Statement,
        when=pgtrigger.Before,
        operation=operation,
        func="RAISE EXCEPTION 'The audit trail is append-only';",
    )


def _append_only() -> list[pgtrigger.Trigger]:
    return [_refuse("append_only", pgtrigger.Update | pgtrigger.Delete | pgtrigger.Truncate)]


class Retention(models.TextChoices):
    """An event's retention class. The settings say how long each is kept."""

    TRANSACTION = "transaction"
    INTERACTION = "interaction"
    SYSTEM = "system"


VERIFICATION_ACTIONS = ["audit.verified", "audit.verification_failed"]
# PostgreSQL has times that Python has not. Only a forged row has one outside these.
READABLE_TIMES = (datetime(1000, 1, 1, tzinfo=UTC), datetime(9999, 1, 1, tzinfo=UTC))

# A digest that is not a file's does no harm. The conflict is an event that has been restored.
NOTE_FILES = """
    INSERT INTO audit_filemention (sha256, event_id, task)
    SELECT digests[1], NEW.id, NEW.task
    FROM regexp_matches(NEW.body, '"sha256": "([0-9a-f]+)"', 'g') AS digests
    WHERE length(digests[1]) = 64
    ON CONFLICT DO NOTHING;
    RETURN NULL;
"""


class Event(models.Model):
    """One thing that happened. Write it with `trail.append`."""

    at = models.DateTimeField(db_default=Now())
    retention = models.TextField(choices=Retention.choices)
    action = AnyText()
    actor = AnyText()
    via = models.TextField()
    # Labels and not foreign keys: the trail outlives what it describes.
    task = models.UUIDField(null=True)
    tool = AnyText(default="")
    body = EventBody()
    salt = models.UUIDField(db_default=RandomUUID())

    # These follow from the above by `search_columns.derive`, which is how they are verified.
    search = models.TextField()
    pairs = ArrayField(models.IntegerField(), null=True)
    approvers = ArrayField(models.TextField(), null=True)
    amount = models.DecimalField(max_digits=60, decimal_places=30, null=True)
    currency = models.TextField(default="")
    team = models.TextField(default="", db_default="")

    class Meta:
        # Most are partial, so that the engine's own events, which are most, cost them nothing.
        indexes = [
            models.Index(fields=["at"], name="event_by_time"),
            models.Index(fields=["team"], name="event_by_team"),
            models.Index(fields=["task"], condition=Q(task__isnull=False), name="event_by_task"),
            models.Index(
                fields=["actor", "at"], condition=~Q(actor="system"), name="event_by_actor"
            ),
            models.Index(
                fields=["amount"], condition=Q(amount__isnull=False), name="event_by_amount"
            ),
            models.Index(
                fields=["at"],
                condition=Q(action__in=VERIFICATION_ACTIONS),
                name="event_of_verifying",
            ),
            GinIndex(fields=["search"], opclasses=["gin_trgm_ops"], name="event_by_text"),
            GinIndex(fields=["pairs"], condition=Q(pairs__isnull=False), name="event_by_pair"),
            GinIndex(
                fields=["approvers"], condition=Q(approvers__isnull=False), name="event_by_approver"
            ),
        ]
        triggers = [
            _refuse("never_changed", pgtrigger.Update | pgtrigger.Truncate),
            _refuse("only_archived", pgtrigger.Delete),
            pgtrigger.Trigger(
                name="mark_pending",
                level=pgtrigger.Statement,
                when=pgtrigger.After,
                operation=pgtrigger.Insert,
                referencing=pgtrigger.Referencing(new="added"),
                func="INSERT INTO audit_pending (event_id) SELECT id FROM added; RETURN NULL;",
            ),
            # A trigger, because database functions append events too, and so does a restore.
            pgtrigger.Trigger(
                name="note_files",
                when=pgtrigger.After,
                operation=pgtrigger.Insert,
                condition=pgtrigger.Condition("""strpos(NEW.body, '"media_type": ') > 0"""),
                func=NOTE_FILES,
            ),
        ]

    def __str__(self) -> str:
        return f"{self.action} by {self.actor}"

    # A body was written by any earlier version, may be masked in part, and may have been tampered
    # with. So these give an empty value for a field that is missing or has another type.

    def text(self, name: str) -> str:
        """Return a text or a whole number of the body, as text."""
        value = self.body.get(name)
        return storable(str(value)) if isinstance(value, str | int) else ""

    def texts(self, name: str) -> list[str]:
        """Return a list of texts of the body."""
        values = self.body.get(name)
        return [storable(str(value)) for value in values] if isinstance(values, list) else []

    def message(self, name: str) -> str:
        """Return a text of the body. It can be translated if it is ours, and its code is there."""
        return _as_message(self.text(name), self.body.get(name + MESSAGE_SUFFIX))

    def messages(self, name: str) -> list[str]:
        """Do the same for a list of texts."""
        texts, stored = self.texts(name), self.body.get(name + MESSAGE_SUFFIX)
        has_codes = isinstance(stored, list) and len(stored) == len(texts)
        return list(map(_as_message, texts, stored)) if has_codes and stored else texts

    def mapping(self, name: str) -> dict[str, Any]:
        """Return an object of the body."""
        value = self.body.get(name)
        return value if isinstance(value, dict) else {}


def _as_message(english: str, stored: Any) -> str:
    """Return the message that reads as this English. If its code is of no use, the text will do."""
    with suppress(LookupError, TypeError, AttributeError):
        if english and stored and isinstance(message := from_json(stored), Message):
            return Message(message.wording, message.values, english)
    return english


class Pending(models.Model):
    """An event that is not sealed yet.

    Ids commit out of order, so remembering the last sealed id would miss events.
    """

    event_id = models.BigIntegerField(primary_key=True)

    def __str__(self) -> str:
        return f"event {self.event_id}"


class Leaf(models.Model):
    """An event's place in the tree. It stays when the event is archived or destroyed."""

    index = models.BigIntegerField(primary_key=True)
    event_id = models.BigIntegerField(unique=True)
    at = models.DateTimeField()
    retention = models.TextField()
    digest = models.BinaryField()
    # It is not hashed, and only helps to find the leaves that the task's `Tally` vouches for.
    # Leaves from before tallies have none.
    task = models.UUIDField(null=True)

    class Meta:
        indexes = [
            models.Index(fields=["task"], condition=Q(task__isnull=False), name="leaf_by_task")
        ]
        triggers = _append_only()

    def __str__(self) -> str:
        return f"leaf {self.index}"


class Node(models.Model):
    """The root of a whole subtree, kept so that a proof need not read every leaf."""

    pk = models.CompositePrimaryKey("level", "index")
    level = models.SmallIntegerField()
    index = models.BigIntegerField()
    hash = models.BinaryField()

    class Meta:
        triggers = _append_only()

    def __str__(self) -> str:
        return f"node {self.index} of level {self.level}"


class Seal(models.Model):
    """A signed root of the tree, which covers its first `size` leaves."""

    size = models.BigIntegerField(primary_key=True)
    note = models.TextField()

    class Meta:
        triggers = _append_only()

    def __str__(self) -> str:
        return f"the seal over {self.size:,} events"


class Head(models.Model):
    """The size and the frontier of the tree. Whoever adds to the tree locks this one row."""

    id = models.BooleanField(primary_key=True, default=True)
    size = models.BigIntegerField(default=0)
    frontier = models.BinaryField(default=bytes)

    def __str__(self) -> str:
        return f"{self.size:,} leaves"


class Tally(models.Model):
    """The signed count and digest of a task's sealed events. `format.tallies` reads its note."""

    task = models.UUIDField(primary_key=True)
    note = models.TextField()

    def __str__(self) -> str:
        return f"the tally of task {self.task}"


class VerificationState(models.Model):
    """The one row in which `verification.state` keeps its progress and its last result."""

    id = models.BooleanField(primary_key=True, default=True)
    # It is signed, so that nobody can write a verification that never ran.
    note = models.TextField(default="")
    # The `Actor` who has asked for a run that the clock has yet to start.
    requested_by = AnyJson(default=None)

    def __str__(self) -> str:
        return "the state of verification"


class Follower(models.Model):
    """How many leaves a reader of the trail has taken. Unlike events, leaves commit in order."""

    name = models.TextField(primary_key=True)
    taken = models.BigIntegerField(default=0)
    # For a reader that cannot work within one transaction: the only process that may move it.
    leased_by = models.TextField(default="", db_default="")

    def __str__(self) -> str:
        return self.name


class Archive(models.Model):
    """A file of events that have left the database. Its note signs all the other fields."""

    name = models.TextField(primary_key=True)
    sha256 = models.TextField()
    # Of the zip file with the documents that its events name. It is empty if they name none.
    files_sha256 = models.TextField(default="", db_default="")
    retention = models.TextField(choices=Retention.choices)
    leaves = ArrayField(models.BigIntegerField())
    first_leaf = models.BigIntegerField()
    count = models.PositiveIntegerField()
    oldest = models.DateTimeField()
    newest = models.DateTimeField()
    is_destroyed = models.BooleanField(default=False)
    note = models.TextField()

    def __str__(self) -> str:
        return self.name


class LegalHold(models.Model):
    """The events that it covers are neither archived nor destroyed. Empty fields cover all."""

    name = AnyText(primary_key=True)
    reason = AnyText()
    tasks = ArrayField(models.UUIDField(), default=list)
    since = models.DateTimeField(null=True)
    until = models.DateTimeField(null=True)

    class Meta:
        triggers = _append_only()

    def __str__(self) -> str:
        return self.name

    def as_filter(self) -> Q:
        """Return the condition for the events that this hold covers."""
        bounds = {"task__in": self.tasks, "at__gte": self.since, "at__lte": self.until}
        # An empty Q() would vanish when it is combined with others, so one part is always true.
        return Q(pk__isnull=False, **{name: bound for name, bound in bounds.items() if bound})

    def covers(self, task: object, at: datetime) -> bool:
        """Whether this hold covers an event. It is `as_filter` for events that are in a file."""
        is_in_time = (self.since or at) <= at <= (self.until or at)
        return is_in_time and (not self.tasks or task in self.tasks)
