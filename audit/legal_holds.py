from datetime import datetime
from uuid import UUID

from django.core.exceptions import ValidationError
from django.db import transaction

from audit import trail
from audit.actors import Actor
from audit.models import LegalHold, Retention


@transaction.atomic
def place(
    actor: Actor,
    name: str,
    reason: str,
    *,
    task: UUID | None = None,
    since: datetime | None = None,
    until: datetime | None = None,
) -> None:
    if since and until and since > until:
        raise ValidationError("The range ends before it starts.")
    covers = {"reason": reason, "task": task, "since": since, "until": until}
    if not LegalHold.objects.get_or_create(name=name, defaults=covers)[1]:
        raise ValidationError(f"There is already a hold named {name!r}.")
    body = {key: str(value) for key, value in covers.items() if value}
    trail.append("audit.hold_placed", actor, {"hold": name} | body, retention=Retention.TRANSACTION)


@transaction.atomic
def lift(actor: Actor, name: str, reason: str) -> None:
    if not LegalHold.objects.filter(name=name).delete()[0]:
        raise ValidationError(f"There is no hold named {name!r}.")
    body = {"hold": name, "reason": reason}
    trail.append("audit.hold_lifted", actor, body, retention=Retention.TRANSACTION)
