"""The store behind `File`. A task saves files for its team, and reads only its team's."""

import hashlib
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from io import BytesIO
from typing import TypeVar
from uuid import UUID

from django.db import connection, transaction

from agentops.db.connections import connection_scope, retry_during_outage
from agentops.files.models import Supply, add_supplies
from agentops.sdk.context import active_step
from agentops.sdk.errors import FileUnavailable
from agentops.sdk.event_loop import is_in_event_loop
from agentops.sdk.files import File
from agentops.tasks.models import Task
from audit import file_contents
from audit.models import FileContent
from audit.visibility import Visibility

Result = TypeVar("Result")

# A task's id, and the digests that it is known to have supplied. Each run of a workflow and each
# attempt of a tool starts without it.
_supplied: ContextVar[tuple[str, set[str]]] = ContextVar("supplied")


@dataclass(frozen=True)
class DatabaseStore:
    """Keeps files in PostgreSQL, so that workers need no shared disk and backups have them."""

    # Only for tests, which read the results of their tasks.
    reads_outside_tasks: bool = False

    def save(self, contents: Mapping[str, bytes], task_id: str | None) -> None:
        """Store the contents as the task's. Without a task they are nobody's, and go in a day."""
        known = _digests_supplied_by(task_id) if task_id else set()
        if new := {sha256: data for sha256, data in contents.items() if sha256 not in known}:
            _in_database(partial(_save, new, task_id, known))

    def read(self, file: File, task_id: str | None) -> bytes:
        """Return the content of a file of the task's team, or of none. Raises FileUnavailable."""
        if task_id is None and not self.reads_outside_tasks:
            raise FileUnavailable(f"{file.name} can be read only by a tool or a workflow")
        data = _in_database(partial(_read, file, task_id))
        if hashlib.sha256(data).hexdigest() != file.sha256:
            raise FileUnavailable(f"the stored content of {file.name} does not match its SHA-256")
        return data


def _digests_supplied_by(task_id: str) -> set[str]:
    """Return digests that the task need not save again. The caller adds to this set."""
    cached_id, digests = _supplied.get(("", set()))
    if cached_id == task_id:
        return digests
    if connection.in_atomic_block:
        # What this transaction sees may yet be rolled back.
        return set()
    # A replay makes all of its files again, so it asks for them in one query. A tool does not.
    supplied = Supply.objects.filter(task=UUID(task_id)).values_list("sha256", flat=True)
    digests = set() if active_step.get(None) else _in_database(lambda: set(supplied))
    _supplied.set((task_id, digests))
    return digests


@transaction.atomic
def _save(contents: Mapping[str, bytes], task_id: str | None, known: set[str]) -> None:
    file_contents.save({sha256: BytesIO(data) for sha256, data in contents.items()})
    if task_id:
        add_supplies(contents, task_id=task_id, team=_team_of(task_id))
        transaction.on_commit(partial(known.update, contents))


def _read(file: File, task_id: str | None) -> bytes:
    if task_id:
        of_tasks = Supply.objects.filter(sha256=file.sha256, task__isnull=False)
        if not of_tasks.filter(Visibility.of(_team_of(task_id)).condition()).exists():
            # The same words whether or not another team has it.
            raise FileUnavailable(f"there is no file {file.name} that this task may read")
    with suppress(FileContent.DoesNotExist, file_contents.Gone):
        content = FileContent.objects.get(pk=file.sha256)
        if content.size != file.size:
            raise FileUnavailable(f"{file.name} has {content.size:,} bytes, not {file.size:,}")
        return b"".join(file_contents.chunks_of(content))
    raise FileUnavailable(f"the file {file.name} is no longer stored")


def _team_of(task_id: str) -> str:
    return Task.objects.values_list("team", flat=True).get(pk=task_id)


def _in_database(work: Callable[[], Result]) -> Result:
    """Run queries from the middle of an app's code, which must then hold no connection."""
    if is_in_event_loop():
        # Django makes no query in the thread of an event loop, where async tools run.
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(lambda: _in_database(work)).result()
    if connection.in_atomic_block:
        return work()
    with connection_scope():
        return retry_during_outage(work)
