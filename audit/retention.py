"""Moves old events to archives, brings them back, and destroys them after their time.

Events are archived a file at a time, in this order, so that a crash loses none:

1. Choose sealed events that are old enough, and that no legal hold covers.
2. Write them to a file, each with its proof. The documents that they name go in a zip file.
3. Read the files back, and check them.
4. In one transaction, store the file's signed `Archive` row, and delete the events and all
   that the list of actions has of them.

To destroy an archive, its row is first marked and signed again. Only then is its file deleted.
"""

from collections.abc import Iterator
from datetime import datetime, timedelta
from functools import partial

import pgtrigger
from django.conf import settings
from django.db import connection, transaction
from django.db.models import Exists, OuterRef, Q
from django.utils import timezone

from audit import archived_files, archives, sealing, signing, trail, tree
from audit.actions import index
from audit.actors import Actor
from audit.format import Invalid, jsonl
from audit.models import Archive, Event, Leaf, LegalHold, Retention

MAX_EVENTS_IN_A_FILE = 10_000
# A file is destroyed whole, so its oldest event outstays its time by this much at most.
MAX_SPAN_OF_A_FILE = timedelta(days=31)


def archive(actor: Actor, older_than: timedelta) -> Iterator[Archive]:
    """Archive the events that are older than this, or past their time. Yields each new archive."""
    with archives.exclusive_lock():
        sealed = tree.Tree(sealing.check_key_and_seal())
        for retention in Retention.values:
            # This machine's time, which the database's superuser cannot move.
            cutoff = timezone.now() - min(older_than, settings.AUDIT_RETENTION[retention])
            since = None
            while ids := _next_batch(retention, since, cutoff, sealed.seal.size):
                new_archive = _move_to_file(actor, retention, ids, sealed)
                yield new_archive
                since = new_archive.newest


def destroy(actor: Actor) -> Iterator[Archive]:
    """Destroy the archives that are past their time and under no legal hold. Yields each."""
    with archives.exclusive_lock():
        kept = Archive.objects.filter(is_destroyed=False).order_by("newest")
        for retention, period in settings.AUDIT_RETENTION.items():
            due = kept.filter(retention=retention, newest__lt=timezone.now() - period)
            for name in due.values_list("name", flat=True):
                if destroyed := _mark_destroyed(actor, name):
                    yield destroyed
        # This also deletes the files that a crash has left behind after their rows were marked.
        for marked in Archive.objects.filter(is_destroyed=True).iterator(chunk_size=1):
            if archives.storage().exists(marked.name):
                archives.check(marked, signing.trusted_keys())
                archived_files.delete(marked.name)
                archives.storage().delete(marked.name)


def restore(actor: Actor, name: str) -> Archive:
    """Move an archive's events back into the database, and delete its row and its file."""
    with archives.exclusive_lock():
        restored = Archive.objects.get(name=name, is_destroyed=False)
        archives.check(restored, signing.trusted_keys())
        # Before the transaction, which must not stand still while a large zip file is checked.
        archived_files.load(restored)
        with transaction.atomic():
            index.reindex_around(archives.load(restored))
            trail.append("audit.restored", actor, _event_body(restored))
            Archive.objects.filter(name=name).delete()
            transaction.on_commit(partial(archived_files.delete, name))
            transaction.on_commit(partial(archives.storage().delete, name))
    return restored


def _next_batch(
    retention: str, since: datetime | None, cutoff: datetime, sealed_size: int
) -> list[int]:
    """Return the ids of the events for the next file, in order."""
    held = Q(*(hold.as_filter() for hold in LegalHold.objects.all()), _connector=Q.OR)
    is_sealed = Exists(Leaf.objects.filter(event_id=OuterRef("pk"), index__lt=sealed_size))
    due = Event.objects.filter(is_sealed, retention=retention, at__lt=cutoff).exclude(held)
    if since:
        due = due.filter(at__gte=since)
    times = dict(due.order_by("at").values_list("pk", "at")[:MAX_EVENTS_IN_A_FILE])
    if not times:
        return []
    latest = min(times.values()) + MAX_SPAN_OF_A_FILE
    return sorted(id for id, at in times.items() if at <= latest)


def _move_to_file(actor: Actor, retention: str, ids: list[int], sealed: tree.Tree) -> Archive:
    proven = (event for batch in tree.in_batches(ids) for event in sealed.prove(batch))
    name = f"{retention}-{ids[0]:012d}-{ids[-1]:012d}.jsonl.gz"
    if not Archive.objects.filter(name=name).exists():
        # A file with this name and no row was left by a crash. Its events are still here.
        archives.storage().delete(name)
    name = archives.write(name, jsonl.write_lines(sealed.seal.note, {}, proven, signing.signer()))
    try:
        new_archive = _read_back(name, retention, ids)
        new_archive.files_sha256 = archived_files.write(name, ids)
    except Invalid:
        archived_files.delete(name)
        archives.storage().delete(name)
        raise
    archives.sign(new_archive)
    with transaction.atomic(), pgtrigger.ignore("audit.Event:only_archived"):
        new_archive.save(force_insert=True)
        archived = Event.objects.filter(pk__in=ids)
        tasks = dict(archived.values_list("pk", "task"))
        archived.delete()
        archived_files.release(ids)
        index.reindex_around(tasks)
        trail.append("audit.archived", actor, _event_body(new_archive))
    return new_archive


def _read_back(name: str, retention: str, ids: list[int]) -> Archive:
    """Check a new file, and return its row, which is not signed or saved yet."""
    found_ids, leaves, times = [], [], []
    for event in archives.read(name, [signing.signer().key]):
        found_ids.append(event.record.id)
        leaves.append(event.leaf)
        times.append(event.record.at)
    if found_ids != ids:
        raise Invalid(f"The archive {name} does not hold the events that were written to it.")
    return Archive(
        name=name,
        sha256=archives.file_digest(name),
        retention=retention,
        leaves=sorted(leaves),
        first_leaf=min(leaves),
        count=len(ids),
        oldest=min(times),
        newest=max(times),
    )


def _mark_destroyed(actor: Actor, name: str) -> Archive | None:
    """Mark the archive as destroyed and return it, or return None if a legal hold covers it."""
    due, keys = Archive.objects.get(name=name), signing.trusted_keys()
    archives.check(due, keys)
    contents = {(event.record.task, event.record.at) for event in archives.read(name, keys)}
    with transaction.atomic(), connection.cursor() as cursor:
        # The lock waits for a hold that is being placed right now.
        cursor.execute("LOCK audit_legalhold IN SHARE MODE")
        if any(hold.covers(task, at) for hold in LegalHold.objects.all() for task, at in contents):
            return None
        due.is_destroyed = True
        archives.sign(due)
        due.save()
        days = settings.AUDIT_RETENTION[due.retention].days
        trail.append(
            "audit.destroyed",
            actor,
            _event_body(due) | {"days": days},
            retention=Retention.TRANSACTION,
        )
    return due


def _event_body(archive: Archive) -> dict[str, object]:
    return {"archive": archive.name, "sha256": archive.sha256, "events": archive.count}
