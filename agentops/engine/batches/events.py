"""Writes a batch's own events. They belong to its task, but are about no single step."""

from collections.abc import Collection

from agentops.sdk.batches import name_lines
from agentops.tasks import audit_events
from agentops.tasks.audit_events import EventBody
from agentops.tasks.models import Batch
from approvals.wording import BatchText
from audit import trail
from audit.actors import SYSTEM, Actor
from audit.format.evidence import BATCH
from audit.messages import sentence_fields
from audit.models import Retention


def record(batch: Batch, action: str, body: EventBody, actor: Actor = SYSTEM) -> None:
    """Append an event about the batch. The body has to be masked already."""
    body = body | {"batch": str(batch.pk)} | audit_events.common_fields(batch.task)
    trail.append(action, actor, body, task=batch.task_id, tool=BATCH, retention=retention_of(batch))


def naming_lines(key: str, numbers: Collection[int]) -> EventBody:
    """Return an event's fields that name some lines, as in "Lines 3, 7-9"."""
    _, _, ranges = name_lines(numbers).partition(" ")
    wording = BatchText.LINE_BY_NUMBER if len(numbers) == 1 else BatchText.LINES_BY_NUMBER
    return sentence_fields(key, wording(line_numbers=ranges))


def retention_of(batch: Batch) -> str:
    """Return for how long the batch's events are kept: as long as those of its lines."""
    return Retention.TRANSACTION if batch.has_amounts else batch.task.retention
