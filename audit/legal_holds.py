"""Places and lifts legal holds, which keep events from being archived or destroyed."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any
from uuid import UUID

import pgtrigger
from django.core.exceptions import ValidationError
from django.db import transaction

from audit import trail
from audit.actors import Actor
from audit.models import LegalHold, Retention
from audit.visibility import team_field


@transaction.atomic
def place(
    actor: Actor,
    name: str,
    reason: str,
    *,
    tasks: Sequence[UUID] = (),
    since: datetime | None = None,
    until: datetime | None = None,
) -> None:
    """Place a hold on the events of these tasks in this range. What is left out covers all."""
    if since and until and since > until:
        raise ValidationError("The range ends before it starts.")
    covers = {"reason": reason, "tasks": [str(id) for id in tasks], "since": since, "until": until}
    _, is_new = LegalHold.objects.get_or_create(name=name, defaults=covers)
    if not is_new:
        raise ValidationError(f"There is already a hold named {name!r}.")
    body = covers | {"since": since and since.isoformat(), "until": until and until.isoformat()}
    _record("audit.hold_placed", actor, {"hold": name} | body)


@transaction.atomic
@pgtrigger.ignore("audit.LegalHold:append_only")
def lift(actor: Actor, name: str, reason: str) -> None:
    """Remove a hold, and record why."""
    deleted, _ = LegalHold.objects.filter(name=name).delete()
    if not deleted:
        raise ValidationError(f"There is no hold named {name!r}.")
    _record("audit.hold_lifted", actor, {"hold": name, "reason": reason})


def _record(action: str, actor: Actor, body: dict[str, Any]) -> None:
    body = body | team_field(trail.team_for_overseers())
    trail.append(action, actor, body, retention=Retention.TRANSACTION)
