"""Writes and reads the content of files, in the database. It does not check who is asking."""

import hashlib
import os
from collections.abc import Collection, Iterator, Mapping
from datetime import timedelta
from typing import IO

from django.db import transaction

from audit.models import FileChunk, FileContent
from audit.now import now

CHUNK_BYTES = 512 * 1024
MAX_ROWS_IN_A_STATEMENT = 1000
MAX_BYTES_IN_A_STATEMENT = 4 * CHUNK_BYTES
# A file stays this long after it was last supplied, so that an event has time to name it.
GRACE = timedelta(days=1)


class Gone(Exception):
    """The content was deleted while it was being read."""


@transaction.atomic
def save(contents: Mapping[str, IO[bytes]]) -> None:
    """Store those of the contents that are new. Each is given by its SHA-256, which is trusted."""
    check_at = now() + GRACE
    # This locks each row, so only one of two writers adds the chunks, and pruning passes it by.
    # The order prevents a deadlock.
    FileContent.objects.bulk_create(
        [FileContent(sha256, _size_of(contents[sha256]), check_at) for sha256 in sorted(contents)],
        batch_size=MAX_ROWS_IN_A_STATEMENT,
        update_conflicts=True,
        unique_fields=["sha256"],
        update_fields=["check_at"],
    )
    first_chunks = FileChunk.objects.filter(content__in=list(contents), index=0)
    stored = set(first_chunks.values_list("content", flat=True))
    batch, batch_bytes = [], 0
    for sha256 in contents.keys() - stored:
        contents[sha256].seek(0)
        for index, data in enumerate(_pieces_of(contents[sha256])):
            batch.append(FileChunk(content_id=sha256, index=index, data=data))
            batch_bytes += len(data)
            if batch_bytes >= MAX_BYTES_IN_A_STATEMENT or len(batch) == MAX_ROWS_IN_A_STATEMENT:
                FileChunk.objects.bulk_create(batch)
                batch, batch_bytes = [], 0
    FileChunk.objects.bulk_create(batch)


def lock(digests: Collection[str]) -> dict[str, int]:
    """Keep these contents from being pruned until the transaction ends.

    Returns the size of each one that exists.
    """
    rows = FileContent.objects.filter(pk__in=digests).select_for_update(no_key=True)
    return dict(rows.order_by("pk").values_list("pk", "size"))


def chunks_of(content: FileContent) -> Iterator[bytes]:
    """Yield the content piece by piece, with one query for each. Raises Gone."""
    index = position = 0
    while position < content.size:
        data = content.chunks.filter(index=index).values_list("data", flat=True).first()
        if not data:
            raise Gone(f"The file {content} is no longer stored.")
        yield bytes(data)
        index, position = index + 1, position + len(data)


def digest_of(stream: IO[bytes]) -> str:
    """Return the SHA-256 of what is left in a stream, in hex."""
    digest = hashlib.sha256()
    for data in _pieces_of(stream):
        digest.update(data)
    return digest.hexdigest()


def _size_of(stream: IO[bytes]) -> int:
    stream.seek(0, os.SEEK_END)
    return stream.tell()


def _pieces_of(stream: IO[bytes]) -> Iterator[bytes]:
    while data := stream.read(CHUNK_BYTES):
        yield data
