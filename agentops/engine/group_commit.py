"""Lets the tasks of a busy worker share one statement and one commit for their steps.

1. A task's thread queues its checkpoint, and goes on to queue its next admission.
2. One thread sends all that is queued. It gets the interpreter as soon as the others wait, and
   otherwise within milliseconds. What is queued meanwhile forms the next group.
3. If the group fails, for example on a task that is locked, each of its writes is sent alone.
"""

import logging
import threading
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from queue import SimpleQueue
from typing import Any
from uuid import UUID

from django.db import DatabaseError

from agentops.db import statements
from agentops.engine.tool_threads import run_in_thread

logger = logging.getLogger(__name__)

WRITE_TOGETHER = "SELECT * FROM agentops_write_together($1, $2)"
MAX_WRITES = 50
MAX_WRITE_BYTES = 64 * 1024
# A worker is busy if its latest writes were all within this time, and were of so many tasks.
BUSY_SECONDS, BUSY_TASKS = 0.05, 3

# Only a worker sets this.
is_enabled = False

_latest_writes: deque[tuple[UUID, float]] = deque(maxlen=8)
_queue: SimpleQueue["Write"] = SimpleQueue()
_starting = threading.Lock()

Row = tuple[Any, ...]


@dataclass(eq=False)
class Write:
    """One checkpoint or admission in the queue."""

    document: bytes
    # A checkpoint has this, because its task's thread may not be waiting for it.
    checkpoint: "Checkpoint | None" = None
    # An admission must not commit without this checkpoint of its task.
    after: "Write | None" = None
    row: Row | None = None

    def __post_init__(self) -> None:
        # Held until there is an answer. An Event would do, but costs several times as much.
        self._unanswered = threading.Lock()
        self._unanswered.acquire()

    def answer(self, row: Row | None) -> None:
        """Pass on the row. None says that the write has to be sent alone."""
        self.row = row
        self._unanswered.release()
        if row is None and self.checkpoint:
            run_in_thread(self.checkpoint.send_alone)

    def wait(self) -> Row | None:
        """Return what its own statement would have returned, or None if its group has failed."""
        with self._unanswered:
            return self.row


class Checkpoint(statements.Sent):
    """A checkpoint that goes with the next group, unless it is large."""

    write: Write | None = None

    def send_alone(self) -> None:
        # If this fails too, the task tries again when it confirms the checkpoint.
        with suppress(DatabaseError):
            self.row()

    def _start(self) -> bool:
        if len(self.parameter) > MAX_WRITE_BYTES:
            return super()._start()
        self.write = Write(self.parameter, checkpoint=self)
        _add_to_queue(self.write)
        return True

    def _receive(self) -> Row | None:
        return self.write.wait() if self.write else super()._receive()


def is_busy(task_id: UUID) -> bool:
    """Note that the task has something to write, and return whether that is worth sharing."""
    if not is_enabled:
        return False
    moment = time.monotonic()
    _latest_writes.append((task_id, moment))
    latest = _latest_writes.copy()
    is_quick = moment - latest[0][1] < BUSY_SECONDS
    return is_quick and len({task for task, _ in latest}) >= BUSY_TASKS


def admit(fields: dict[str, Any], checkpoint: statements.Sent | None) -> Row | None:
    """Admit an attempt with the next group. Returns None if it has to be sent alone.

    `checkpoint` is that of the task's last step, if it has not been confirmed.
    """
    document = statements.encode(fields)
    after = checkpoint.write if isinstance(checkpoint, Checkpoint) else None
    if len(document) > MAX_WRITE_BYTES or (checkpoint and not after):
        return None
    _add_to_queue(write := Write(document, after=after))
    return write.wait()


def _add_to_queue(write: Write) -> None:
    with _starting:
        _start_sender()
    _queue.put(write)


@cache
def _start_sender() -> None:
    threading.Thread(target=_send_groups, name="group commit", daemon=True).start()


def _send_groups() -> None:
    while True:
        group = [_queue.get()]
        while len(group) < MAX_WRITES and not _queue.empty():
            group.append(_queue.get())
        rows: dict[Write, Row] = {}
        try:
            rows = _send(group)
        except Exception as error:  # Whatever it is, the tasks meet it again by themselves.
            logger.info("A group of %s writes is sent one by one, after: %r", len(group), error)
        for write in group:
            write.answer(rows.get(write))


def _send(group: list[Write]) -> dict[Write, Row]:
    """Commit the writes together, and return the row of each that was sent."""
    checkpoints = [write for write in group if write.checkpoint]
    admissions = [
        write
        for write in group
        if not write.checkpoint
        and (write.after is None or write.after.row or write.after in checkpoints)
    ]
    arrays = [
        b"[%b]" % b",".join(write.document for write in each) for each in (checkpoints, admissions)
    ]
    rows = statements.query(WRITE_TOGETHER, arrays)
    # After the verdict come the two columns of a checkpoint, and then those of an admission.
    return {
        write: row[:3] if write.checkpoint else (row[0], *row[3:])
        for write, row in zip(checkpoints + admissions, rows, strict=True)
    }
