"""Moving old events to archives, bringing them back, and destroying them after their time."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from functools import partial

import pgtrigger
from django.conf import settings
from django.db import connection, transaction
from django.db.models import Exists, OuterRef, Q
from django.utils import timezone

from audit import archives, sealing, signing, trail, tree
from audit.actors import Actor
from audit.format import Invalid, jsonl
from audit.models import Archive, Event, Leaf, LegalHold, Retention

MAX_EVENTS_IN_A_FILE = 10_000
# A file is destroyed whole, so its oldest event outstays its time by this much at most.
MAX_SPAN_OF_A_FILE = timedelta(days=31)


def archive(actor: Actor, older_than: timedelta) -> Iterator[Archive]:
    with archives.exclusive_lock():
        sealed = tree.Tree(sealing.check_key_and_seal())
        for retention in Retention.values:
            # This machine's time, which the database's superuser cannot move.
            cutoff = timezone.now() - min(older_than, settings.AUDIT_RETENTION[retention])
            since = None
            while batch := _next_batch(retention, since, cutoff, sealed.seal.size):
                yield (made := _move(actor, retention, batch, sealed))
                since = made.newest


def destroy(actor: Actor) -> Iterator[Archive]:
    with archives.exclusive_lock():
        for retention, period in settings.AUDIT_RETENTION.items():
            due = Archive.objects.filter(retention=retention, newest__lt=timezone.now() - period)
            for name in (
                due.filter(is_destroyed=False).order_by("newest").values_list("name", flat=True)
            ):
                if destroyed := _destroy(actor, name):
                    yield destroyed
        # Also those that a crash left between their record and their deleting.
        for gone in Archive.objects.filter(is_destroyed=True).iterator(1):
            if archives.storage().exists(gone.name):
                archives.check(gone, signing.trusted_keys())
                archives.storage().delete(gone.name)


def restore(actor: Actor, name: str) -> Archive:
    with archives.exclusive_lock(), transaction.atomic():
        restored = Archive.objects.get(name=name, is_destroyed=False)
        archives.load(restored)
        trail.append("audit.restored", actor, _told(restored))
        Archive.objects.filter(name=name).delete()
        transaction.on_commit(partial(archives.storage().delete, name))
    return restored


def _next_batch(retention: str, since: datetime | None, cutoff: datetime, size: int) -> list[int]:
    held = Q(*(hold.covered() for hold in LegalHold.objects.all()), _connector=Q.OR)
    is_sealed = Exists(Leaf.objects.filter(event_id=OuterRef("pk"), index__lt=size))
    due = Event.objects.filter(is_sealed, retention=retention, at__lt=cutoff).exclude(held)
    due = due.filter(at__gte=since) if since else due
    rows = list(due.order_by("at").values_list("pk", "at")[:MAX_EVENTS_IN_A_FILE])
    return sorted(id for id, at in rows if at <= rows[0][1] + MAX_SPAN_OF_A_FILE)


def _move(actor: Actor, retention: str, ids: list[int], sealed: tree.Tree) -> Archive:
    proven = (each for batch in tree.in_batches(ids) for each in sealed.prove(batch))
    name = f"{retention}-{ids[0]:012d}-{ids[-1]:012d}.jsonl.gz"
    if not Archive.objects.filter(name=name).exists():
        # It is from a run that crashed, since its events are still here.
        archives.storage().delete(name)
    name = archives.write(name, jsonl.write_lines(sealed.seal.note, {}, proven, signing.signer()))
    try:
        made = _read_back(name, retention, ids)
    except Invalid:
        archives.storage().delete(name)
        raise
    with transaction.atomic(), pgtrigger.ignore("audit.Event:only_archived"):
        made.save(force_insert=True)
        Event.objects.filter(pk__in=ids).delete()
        trail.append("audit.archived", actor, _told(made))
    return made


def _read_back(name: str, retention: str, ids: list[int]) -> Archive:
    events = archives.read(name, [signing.signer().key])
    found = [(each.record.id, each.leaf, each.record.at) for each in events]
    if [id for id, _, _ in found] != ids:
        raise Invalid(f"The archive {name} does not hold the events that were written to it.")
    leaves, times = sorted(leaf for _, leaf, _ in found), [at for _, _, at in found]
    made = Archive(name=name, sha256=archives.file_digest(name), retention=retention, leaves=leaves)
    made.first_leaf, made.count, made.oldest, made.newest = (
        leaves[0],
        len(ids),
        min(times),
        max(times),
    )
    archives.sign(made)
    return made


def _destroy(actor: Actor, name: str) -> Archive | None:
    due, keys = Archive.objects.get(name=name), signing.trusted_keys()
    archives.check(due, keys)
    contents = {(each.record.task, each.record.at) for each in archives.read(name, keys)}
    with transaction.atomic(), connection.cursor() as cursor:
        # A hold that is being placed now has to be seen.
        cursor.execute("LOCK audit_legalhold IN SHARE MODE")
        if any(hold.covers(*each) for hold in LegalHold.objects.all() for each in contents):
            return None
        due.is_destroyed = True
        archives.sign(due)
        due.save()
        days = settings.AUDIT_RETENTION[due.retention].days
        trail.append(
            "audit.destroyed", actor, _told(due) | {"days": days}, retention=Retention.TRANSACTION
        )
    return due


def _told(archive: Archive) -> dict[str, object]:
    return {"archive": archive.name, "sha256": archive.sha256, "events": archive.count}
