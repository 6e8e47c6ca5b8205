"""What is kept outside the database, beyond the reach of its superuser: the key, and the seals."""

import json
import os
import socket
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache
from pathlib import Path

from django.conf import settings

from audit.format import Invalid
from audit.format.notes import PublicKey, Signer

KEYS = "public-keys"

_kept_last: dict[Path, str] = {}


def signer() -> Signer:
    return _signer(settings.AUDIT_SEED)


def trusted_keys() -> set[PublicKey]:
    """This installation's own, and each that a clock has sealed with before."""
    file = Path(settings.AUDIT_SEALS) / KEYS
    keys = {signer().key}
    for line in file.read_text().split() if file.exists() else []:
        # A full disk may have cut a line short. `keep` then writes that key again.
        with suppress(Invalid):
            keys.add(PublicKey.parse(line))
    return keys


def keep(note: str) -> None:
    folder, key = Path(settings.AUDIT_SEALS), str(signer().key)
    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / KEYS).exists() or key not in (folder / KEYS).read_text().split():
        _append(folder / KEYS, key)
    # A file for each machine, because appending to a shared one over a network is not atomic.
    _append(folder / f"{datetime.now(UTC):%Y-%m-%d}-{socket.gethostname()}.jsonl", json.dumps(note))
    _kept_last[folder] = note


def was_kept_last(note: str) -> bool:
    return _kept_last.get(Path(settings.AUDIT_SEALS)) == note


def notes(folder: Path) -> Iterator[str]:
    for file in sorted(folder.glob("*.jsonl")):
        with file.open("rb") as lines:
            for line in lines:
                # A crash may have cut a line short. The next seal covers all that it did.
                with suppress(ValueError):
                    yield str(json.loads(line))


@cache
def _signer(seed: bytes) -> Signer:
    return Signer(seed)


def _append(file: Path, line: str) -> None:
    with file.open("a+b") as stream:
        is_torn = stream.tell() and os.pread(stream.fileno(), 1, stream.tell() - 1) != b"\n"
        stream.write(b"\n" * bool(is_torn) + f"{line}\n".encode())
        stream.flush()
        os.fsync(stream.fileno())
