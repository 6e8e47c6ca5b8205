"""The part of an export's header that shows whether a task's events are all there.

The header has the tally of each task in the file. It also has the leaf of each event that could not
be exported, with the reason. `CompletenessCheck` works the tallies out again from those and the
file's lines.
"""

import json
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any, TypedDict
from uuid import UUID

from audit.format.jsonl import ProvenEvent
from audit.format.leaves import LeafData
from audit.format.notes import PublicKey
from audit.format.tallies import TaskTally

# The reasons for an event's absence that are no fault.
LAWFUL_ABSENCES = ("archived", "destroyed")
SPAWN = "run.spawn"
BATCH = "run.batch"
LINES_STARTED = "batch.lines_started"


class AbsentEvent(TypedDict):
    task: str
    leaf: int
    id: int
    at: str
    retention: str
    digest: str
    why: str


class EvidenceHeader(TypedDict):
    task: str
    # Whether the file also has the task's children, its reruns and its ancestors.
    with_relatives: bool
    tallies: list[str]
    # Whether each task in the file has a whole tally.
    is_counted: bool
    # The tasks from before tallies.
    untallied: list[str]
    absent: list[AbsentEvent]
    # Sentences from the exporter, about the relatives too: what is wrong, and what it cannot show.
    problems: list[str]
    limits: list[str]


def named_children(action: str, tool: str, body: Mapping[str, Any]) -> list[UUID]:
    """Return the children that an event says its task has started."""
    named = []
    if (action, tool) == ("step.succeeded", SPAWN):
        # Earlier versions had it only as the step's result.
        named = [body.get("child") or body.get("output")]
    elif action == LINES_STARTED and isinstance(body.get("children"), list):
        named = body["children"]
    return list(filter(None, map(as_task, named)))


def as_task(value: object) -> UUID | None:
    """Return the task's id that a field of a body holds, if it holds one."""
    with suppress(ValueError):
        return UUID(str(value))
    return None


class CompletenessCheck:
    """Is given each event of a file, and then says what the file lacks."""

    def __init__(self) -> None:
        self._hashes: dict[UUID | None, dict[int, bytes]] = defaultdict(dict)
        self._children: dict[UUID | None, list[UUID]] = defaultdict(list)

    def add(self, event: ProvenEvent) -> None:
        record = event.record
        self._hashes[record.task][event.leaf] = record.hash()
        if record.tool in (SPAWN, BATCH):
            body = json.loads(record.body)
            self._children[record.task] += named_children(record.action, record.tool, body)

    def problems(self, header: EvidenceHeader, keys: Collection[PublicKey]) -> list[str]:
        """Return what is wrong: what the exporter has said, or else what it has left unsaid."""
        return header["problems"] or list(self._differences(header, keys))

    def _differences(self, header: EvidenceHeader, keys: Collection[PublicKey]) -> Iterator[str]:
        for absent in header["absent"]:
            at, digest = datetime.fromisoformat(absent["at"]), bytes.fromhex(absent["digest"])
            leaf = LeafData(absent["id"], at, absent["retention"], digest)
            self._hashes[UUID(absent["task"])][absent["leaf"]] = leaf.hash()
            if absent["why"] not in LAWFUL_ABSENCES:
                yield f"Event {absent['id']} is missing."
        tallies = [TaskTally.signed(note, keys) for note in header["tallies"]]
        for tally in tallies:
            hashes = [hashed for _, hashed in sorted(self._hashes[tally.task].items())]
            if not tally.matches(hashes if tally.is_whole else hashes[-tally.events :]):
                yield f"Task {tally.task} has {tally.events:,} events, and the file has others."
        is_counted = not header["untallied"] and all(tally.is_whole for tally in tallies)
        if header["is_counted"] and not is_counted:
            yield "The file claims a count of each task's events, and lacks one."
        covered = {tally.task for tally in tallies} | set(map(UUID, header["untallied"]))
        wanted = [UUID(header["task"])]
        for task in wanted:
            if task not in covered:
                yield f"The file says nothing of the events of task {task}."
            wanted += self._children.pop(task, []) if header["with_relatives"] else []
