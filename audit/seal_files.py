"""What is kept outside the database, beyond the reach of its superuser: the key, and the seals."""

import json
import os
import socket
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from django.conf import settings

from audit.signing import PUBLIC_KEYS_FILE, signer

_kept_last: dict[Path, str] = {}


def save_seal(note: str) -> None:
    folder, key = Path(settings.AUDIT_SEALS), str(signer().key)
    folder.mkdir(parents=True, exist_ok=True)
    if (
        not (folder / PUBLIC_KEYS_FILE).exists()
        or key not in (folder / PUBLIC_KEYS_FILE).read_text().split()
    ):
        _append(folder / PUBLIC_KEYS_FILE, key)
    # A file for each machine, because appending to a shared one over a network is not atomic.
    _append(folder / f"{datetime.now(UTC):%Y-%m-%d}-{socket.gethostname()}.jsonl", json.dumps(note))
    _kept_last[folder] = note


def was_saved_last(note: str) -> bool:
    return _kept_last.get(Path(settings.AUDIT_SEALS)) == note


def read_seals(folder: Path) -> Iterator[str]:
    for file in sorted(folder.glob("*.jsonl")):
        with file.open("rb") as lines:
            for line in lines:
                # A crash may have cut a line short. The next seal covers all that it did.
                with suppress(ValueError):
                    yield str(json.loads(line))


def _append(file: Path, line: str) -> None:
    with file.open("a+b") as stream:
        is_torn = stream.tell() and os.pread(stream.fileno(), 1, stream.tell() - 1) != b"\n"
        stream.write(b"\n" * bool(is_torn) + f"{line}\n".encode())
        stream.flush()
        os.fsync(stream.fileno())
