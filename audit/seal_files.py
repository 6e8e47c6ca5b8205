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

# The name of a file, and an offset in it.
Place = tuple[str, int]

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


def read_seals(folder: Path, after: Place = ("", 0)) -> Iterator[tuple[Place, str]]:
    """Yield the note of every seal in a folder's files, each with the place at which it ends."""
    for file in sorted(each for each in folder.glob("*.jsonl") if each.name >= after[0]):
        with file.open("rb") as lines:
            offset = lines.seek(after[1] if file.name == after[0] else 0)
            for line in lines:
                offset += len(line)
                # A crash may have cut a line short. The next seal covers all that it did.
                with suppress(ValueError):
                    yield (file.name, offset), str(json.loads(line))


def _append(file: Path, line: str) -> None:
    with file.open("a+b") as stream:
        size = stream.tell()
        # If a crash has cut the last line short, the new one must not be joined to it.
        if size and os.pread(stream.fileno(), 1, size - 1) != b"\n":
            line = f"\n{line}"
        stream.write(f"{line}\n".encode())
        stream.flush()
        os.fsync(stream.fileno())
