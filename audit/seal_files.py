"""Keeps a copy of each seal in files, where the database's superuser cannot reach it.

Verification compares the database with these copies, and so notices a trail that was rewritten or
cut off and then sealed again.
"""

import json
import os
import socket
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from django.conf import settings

from audit.signing import PUBLIC_KEYS_FILE, signer

# The note that this process saved last, by folder.
_saved_last: dict[Path, str] = {}


def save_seal(note: str) -> None:
    """Append a seal to today's file, and this process's public key to the list if it is new."""
    folder, key = Path(settings.AUDIT_SEALS), str(signer().key)
    folder.mkdir(parents=True, exist_ok=True)
    keys_file = folder / PUBLIC_KEYS_FILE
    if not keys_file.exists() or key not in keys_file.read_text().split():
        _append(keys_file, key)
    # A file for each machine, because appending to a shared one over a network is not atomic.
    _append(folder / f"{datetime.now(UTC):%Y-%m-%d}-{socket.gethostname()}.jsonl", json.dumps(note))
    _saved_last[folder] = note


def was_saved_last(note: str) -> bool:
    """Whether this is the seal that this process saved last."""
    return _saved_last.get(Path(settings.AUDIT_SEALS)) == note


def read_seals(folder: Path) -> Iterator[str]:
    """Yield the note of every seal in a folder's files."""
    for file in sorted(folder.glob("*.jsonl")):
        with file.open("rb") as lines:
            for line in lines:
                # A crash may have cut a line short. The next seal covers all that it did.
                with suppress(ValueError):
                    yield str(json.loads(line))


def _append(file: Path, line: str) -> None:
    with file.open("a+b") as stream:
        size = stream.tell()
        # If a crash has cut the last line short, the new one must not be joined to it.
        if size and os.pread(stream.fileno(), 1, size - 1) != b"\n":
            line = f"\n{line}"
        stream.write(f"{line}\n".encode())
        stream.flush()
        os.fsync(stream.fileno())
