"""A task's tally, which shows whether any of its events is missing.

The tree proves that an event was sealed, but not that a task has no further events. So the sealer
also keeps a signed count and digest of each task's leaves. Whoever has the events can work both out
again.
"""

from collections.abc import Collection, Iterable
from hashlib import sha256
from typing import NamedTuple
from uuid import UUID

from audit.format import NAME, Invalid
from audit.format.merkle import HASH_BYTES
from audit.format.notes import PublicKey, Signer, read_signed_lines

HEADING = f"{NAME} tally"
WHOLE, PARTIAL = "whole", "partial"


class TaskTally(NamedTuple):
    """How many of a task's events were sealed, and a digest of their leaves in order."""

    task: UUID
    # Whether it begins with the task's first event. That of a task from before tallies does not.
    is_whole: bool
    events: int = 0
    digest: bytes = bytes(HASH_BYTES)

    def with_leaves(self, hashes: Iterable[bytes]) -> "TaskTally":
        """Return the tally with these further leaves."""
        events, digest = self.events, self.digest
        for hashed in hashes:
            events, digest = events + 1, sha256(digest + hashed).digest()
        return self._replace(events=events, digest=digest)

    def matches(self, hashes: Iterable[bytes]) -> bool:
        """Whether these are exactly the hashes of its leaves, in order."""
        return TaskTally(self.task, self.is_whole).with_leaves(hashes) == self

    def sign(self, signer: Signer) -> str:
        """Return the tally as a signed note."""
        extent = WHOLE if self.is_whole else PARTIAL
        return signer.sign(HEADING, self.task, extent, self.events, self.digest.hex())

    @classmethod
    def signed(cls, note: str, keys: Collection[PublicKey]) -> "TaskTally":
        """Read a tally's note. Raises Invalid unless one of the keys has signed it as a tally."""
        match read_signed_lines(note, keys):
            case [heading, task, extent, events, digest] if heading == HEADING:
                return cls(UUID(task), extent == WHOLE, int(events), bytes.fromhex(digest))
        raise Invalid("it is not a tally")
