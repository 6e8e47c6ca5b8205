"""An event's content, and the leaf that stands for it in the tree."""

import json
from datetime import UTC, datetime
from hashlib import sha256
from typing import NamedTuple
from uuid import UUID

from audit.format import NAME
from audit.format.merkle import leaf_hash


class Record(NamedTuple):
    """An event as it is stored. Its body is the stored text."""

    id: int
    at: datetime
    retention: str
    action: str
    actor: str
    via: str
    task: UUID | None
    tool: str
    body: str
    salt: UUID

    def content(self) -> str:
        """Return the event as the JSON text that is hashed. The body is put in unchanged."""
        fields = self._asdict() | {"at": timestamp(self.at), "task": self.task and str(self.task)}
        del fields["body"], fields["salt"]
        return f'{json.dumps(fields)[:-1]}, "body": {self.body}}}'

    def digest(self) -> bytes:
        """Return the salted hash of the content."""
        # The salt is destroyed with the event, so nobody can test a guess against its leaf.
        return sha256(self.salt.bytes + self.content().encode()).digest()

    def leaf_data(self) -> "LeafData":
        return LeafData(self.id, self.at, self.retention, self.digest())

    def hash(self) -> bytes:
        """Return the hash of the event's leaf."""
        return self.leaf_data().hash()


class LeafData(NamedTuple):
    """What a leaf says of its event."""

    event_id: int
    at: datetime
    retention: str
    digest: bytes

    def hash(self) -> bytes:
        lines = (NAME, self.event_id, timestamp(self.at), self.retention, self.digest.hex())
        return leaf_hash("".join(f"{line}\n" for line in lines).encode())


def timestamp(at: datetime) -> str:
    """Return the time in UTC, with microseconds, as the format spells it."""
    return at.astimezone(UTC).isoformat(timespec="microseconds").replace("+00:00", "Z")
