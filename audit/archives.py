"""Archive files: each is a compressed export, whose signed record stands in for its events."""

import gzip
import hashlib
import json
import os
import tempfile
import zlib
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import IO, Any

from django.core.files import File
from django.core.files.storage import FileSystemStorage, Storage, storages
from django.db import connection, transaction

from audit import search, search_columns, signing, tree
from audit.format import NAME, Invalid, jsonl
from audit.format.jsonl import ProvenEvent
from audit.format.leaves import Record, timestamp
from audit.format.notes import PublicKey, read_signed_lines
from audit.models import Archive, Event
from audit.query import Query

LOCK = "hashtext('audit.archives')"


def storage() -> Storage:
    return storages["archives"]


@contextmanager
def exclusive_lock() -> Iterator[None]:
    """Nobody else moves events between the database and the archives meanwhile."""
    with connection.cursor() as cursor:
        cursor.execute(f"SELECT pg_advisory_lock({LOCK})")
        try:
            yield
        finally:
            cursor.execute(f"SELECT pg_advisory_unlock({LOCK})")


def write(name: str, text: Iterable[str]) -> str:
    """Returns the name that the storage gave it."""
    with tempfile.TemporaryFile() as file:
        with gzip.open(file, "wt", compresslevel=6, encoding="ascii", newline="") as compressed:
            compressed.writelines(text)
        file.seek(0)
        return storage().save(name, File(file))


def read(name: str, keys: Collection[PublicKey]) -> Iterator[ProvenEvent]:
    try:
        with storage().open(name) as file, gzip.open(file) as text:
            yield from jsonl.Reader(text, keys)
    except (Invalid, OSError, EOFError, zlib.error) as error:
        raise Invalid(f"The archive {name} cannot be used: {error}") from None


def file_digest(name: str) -> str:
    everything = hashlib.sha256()
    try:
        with storage().open(name) as file:
            for chunk in file.chunks():
                everything.update(chunk)
    except OSError as error:
        raise Invalid(f"The archive {name} cannot be read: {error.strerror}.") from None
    return everything.hexdigest()


def sign(archive: Archive) -> None:
    archive.note = signing.signer().sign(*_statement(archive))


def check(archive: Archive, keys: Collection[PublicKey]) -> None:
    """A row that anyone could write must not be able to explain an event away."""
    try:
        is_ours = read_signed_lines(archive.note, keys) == _statement(archive)
    except Invalid:
        is_ours = False
    if not is_ours:
        raise Invalid(f"The record of the archive {archive} is forged or changed.")
    if not archive.is_destroyed and file_digest(archive.name) != archive.sha256:
        raise Invalid(
            f"The archive {archive}, of events from {timestamp(archive.oldest)}, was changed."
        )


def load(archive: Archive) -> None:
    """Insert its events, in the caller's transaction."""
    keys = signing.trusted_keys()
    check(archive, keys)
    events = (_event(each.record) for each in read(archive.name, keys))
    while batch := list(islice(events, tree.EVENTS_AT_ONCE)):
        Event.objects.bulk_create(batch)


def search_newest(query: Query, limit: int) -> list[Event]:
    found: list[Event] = []
    for archive in (
        search.archives_in_range(query).filter(is_destroyed=False).order_by("-newest").iterator(1)
    ):
        if len(found) == limit and archive.newest < found[-1].at:
            break
        # A temporary table hides the real one, so the query means here just what it does there.
        with transaction.atomic(), connection.cursor() as cursor:
            cursor.execute("CREATE TEMPORARY TABLE audit_event (LIKE audit_event) ON COMMIT DROP")
            load(archive)
            matches = search.SHOWN.filter(query.in_range, query.match).order_by("-at", "-pk")
            found = sorted([*found, *matches[:limit]], key=lambda e: (e.at, e.pk), reverse=True)[
                :limit
            ]
    return found


def _event(record: Record) -> Event:
    body = json.loads(record.body)
    derived = search_columns.derive(record.action, record.actor, record.tool, body)
    return Event(**record._asdict() | {"body": body}, **derived._asdict())


def _statement(archive: Archive) -> list[str]:
    leaves = hashlib.sha256(json.dumps(archive.leaves).encode()).hexdigest()
    return [
        f"{NAME} archive",
        f"{archive.name} {archive.sha256}",
        f"{archive.retention} {timestamp(archive.oldest)} {timestamp(archive.newest)}",
        f"{archive.count} {archive.first_leaf} {leaves}",
        "destroyed" if archive.is_destroyed else "kept",
    ]


class DurableStorage(FileSystemStorage):
    """Events leave the database once their file is saved, so it has to be on the disk by then."""

    def save(self, name: str | None, content: IO[Any], max_length: int | None = None) -> str:
        saved = super().save(name, content, max_length)
        file = Path(self.path(saved))
        for path in (file, file.parent, file.parent.parent):
            descriptor = os.open(path, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)
        return saved
