"""Writes, checks, reads and searches archive files. `retention` decides what goes into them.

An archive file is a compressed JSON Lines export. Its events are deleted from the database, and a
signed `Archive` row explains their absence.
"""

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
from uuid import UUID

from django.core.files import File
from django.core.files.storage import FileSystemStorage, Storage, storages
from django.db import connection, transaction

from audit import file_contents, search, signing, tree
from audit.findings import Finding
from audit.format import NAME, Invalid, jsonl
from audit.format.jsonl import ProvenEvent
from audit.format.leaves import timestamp
from audit.format.notes import PublicKey, read_signed_lines
from audit.models import Archive, Event
from audit.query import Query

LOCK_KEY = "hashtext('audit.archives')"


class DurableStorage(FileSystemStorage):
    """A storage that syncs each file to the disk, because its events then leave the database."""

    def save(self, name: str | None, content: IO[Any], max_length: int | None = None) -> str:
        saved = super().save(name, content, max_length)
        file = Path(self.path(saved))
        # The folders too, since the file's name and its folder may both be new.
        for path in (file, file.parent, file.parent.parent):
            descriptor = os.open(path, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)
        return saved


def storage() -> Storage:
    """Return the Django storage that holds the archive files."""
    return storages["archives"]


@contextmanager
def exclusive_lock() -> Iterator[None]:
    """Keep other processes from moving events between the database and the archives."""
    with connection.cursor() as cursor:
        cursor.execute(f"SELECT pg_advisory_lock({LOCK_KEY})")
        try:
            yield
        finally:
            cursor.execute(f"SELECT pg_advisory_unlock({LOCK_KEY})")


def try_lock() -> bool:
    """Take the same lock until the transaction ends. Returns False if another process has it."""
    with connection.cursor() as cursor:
        cursor.execute(f"SELECT pg_try_advisory_xact_lock({LOCK_KEY})")
        return bool(cursor.fetchone()[0])


def write(name: str, text: Iterable[str]) -> str:
    """Compress the text into a new file. Returns the name that the storage gave it."""
    with tempfile.TemporaryFile() as file:
        with gzip.open(file, "wt", compresslevel=6, encoding="ascii", newline="") as compressed:
            compressed.writelines(text)
        file.seek(0)
        return storage().save(name, File(file))


def read(name: str, keys: Collection[PublicKey]) -> Iterator[ProvenEvent]:
    """Yield a file's events, each with its proof checked. Raises Invalid."""
    try:
        with storage().open(name) as file, gzip.open(file) as text:
            yield from jsonl.Reader(text, keys)
    except (Invalid, OSError, EOFError, zlib.error) as error:
        raise Invalid(f"The archive {name} cannot be used: {error}") from None


def file_digest(name: str) -> str:
    """Return the SHA-256 of a file, in hex. Raises Invalid if it cannot be read."""
    try:
        with storage().open(name) as file:
            return file_contents.digest_of(file)
    except OSError as error:
        raise Invalid(Finding.ARCHIVE_UNREADABLE(archive=name, detail=error.strerror)) from None


def sign(archive: Archive) -> None:
    """Sign the archive's row. The caller saves it."""
    archive.note = signing.signer().sign(*_lines_to_sign(archive))


def is_genuine(archive: Archive, keys: Collection[PublicKey]) -> bool:
    """Whether one of the keys has signed the row as it is.

    Without the signature, anyone who can write a row could explain a missing event with it.
    """
    try:
        return read_signed_lines(archive.note, keys) == _lines_to_sign(archive)
    except Invalid:
        return False


def check(archive: Archive, keys: Collection[PublicKey]) -> None:
    """Raise Invalid unless the row is genuine, and its file is unchanged."""
    if not is_genuine(archive, keys):
        raise Invalid(Finding.ARCHIVE_FORGED(archive=archive))
    if not archive.is_destroyed and file_digest(archive.name) != archive.sha256:
        raise Invalid(Finding.ARCHIVE_CHANGED(archive=archive, at=timestamp(archive.oldest)))


def load(archive: Archive) -> dict[int, UUID | None]:
    """Insert the archive's events, in the caller's transaction. Returns each one's task, by id."""
    keys = signing.trusted_keys()
    check(archive, keys)
    events = (tree.as_event(proven.record) for proven in read(archive.name, keys))
    tasks: dict[int, UUID | None] = {}
    while batch := list(islice(events, tree.EVENTS_AT_ONCE)):
        tasks |= {event.pk: event.task for event in Event.objects.bulk_create(batch)}
    return tasks


def search_newest(query: Query, limit: int) -> list[Event]:
    """Return the newest archived events that match the query, newest first."""
    found: list[Event] = []
    candidates = search.archives_in_range(query).filter(is_destroyed=False).order_by("-newest")
    for archive in candidates.iterator(chunk_size=1):
        if len(found) == limit and archive.newest < found[-1].at:
            break
        # A temporary table hides the real one, so the query means here just what it does there.
        with transaction.atomic(), connection.cursor() as cursor:
            cursor.execute("CREATE TEMPORARY TABLE audit_event (LIKE audit_event) ON COMMIT DROP")
            load(archive)
            matches = search.EVENTS_TO_SHOW.filter(query.in_scope, query.match)
            found += matches.order_by("-at", "-pk")[:limit]
        found.sort(key=lambda event: (event.at, event.pk), reverse=True)
        found = found[:limit]
    return found


def _lines_to_sign(archive: Archive) -> list[str]:
    leaves = hashlib.sha256(json.dumps(archive.leaves).encode()).hexdigest()
    return [
        f"{NAME} archive",
        f"{archive.name} {archive.sha256}",
        f"{archive.retention} {timestamp(archive.oldest)} {timestamp(archive.newest)}",
        f"{archive.count} {archive.first_leaf} {leaves}",
        "destroyed" if archive.is_destroyed else "kept",
        *([f"files {archive.files_sha256}"] if archive.files_sha256 else []),
    ]
