"""Keeps each conversation on one connection to an MCP server.

A server may keep state between calls, as a browser does, and nothing in the protocol says whether
it does. So each conversation gets a connection of its own, unless the server is marked `shared`.

1. The worker that makes a conversation's first call opens the connection, and a row says so.
2. Other workers pass the later calls to that worker, for as long as it has a heartbeat.
3. If the connection is lost, the next call opens a new one, and its answer tells the model.
"""

from dataclasses import dataclass
from datetime import timedelta

from django.db import transaction

from agentops.agents.models import UpstreamSession
from agentops.sdk.values import digest
from agentops.tasks import heartbeats
from agentops.tasks.models import Task
from audit.now import Now

# A conversation that comes back after this long is not told that its connection is new.
FORGET_AFTER = timedelta(days=30)


@dataclass(frozen=True)
class Session:
    """One conversation's use of one server. Each user has their own conversations."""

    server: str
    user_id: int | None
    conversation: str

    @classmethod
    def for_task(cls, server: str, task: Task) -> "Session":
        return cls(server, task.submitted_by_id, task.conversation)

    @property
    def key(self) -> str:
        """The primary key of its row."""
        return digest([self.server, self.user_id, self.conversation])

    @transaction.atomic
    def choose_worker(self) -> str:
        """Return the worker that has the connection. If no live worker has, this one takes it."""
        row, own_name = self._locked_row(), heartbeats.process_name()
        live_owner = heartbeats.live_processes().filter(name=row.worker)
        if row.worker != own_name and not live_owner.exists():
            row.worker = own_name
            row.save(update_fields=["worker"])
        return row.worker

    @transaction.atomic
    def note_connection(self, connection_id: str) -> bool:
        """Record the connection of the next call. Return whether earlier calls had another."""
        row = self._locked_row()
        has_changed = row.connection_id not in ("", connection_id)
        row.connection_id, row.used_at = connection_id, Now()
        row.save(update_fields=["connection_id", "used_at"])
        return has_changed

    def give_up(self) -> None:
        """Let any worker take the session, if this one has it."""
        own = UpstreamSession.objects.filter(key=self.key, worker=heartbeats.process_name())
        own.update(worker="")

    def has_open_calls(self) -> bool:
        """Return whether any call of its conversation is not over yet."""
        calls = Task.objects.filter(conversation=self.conversation, submitted_by=self.user_id)
        return calls.filter(finished_at=None).exists()

    def _locked_row(self) -> UpstreamSession:
        return UpstreamSession.objects.select_for_update().get_or_create(key=self.key)[0]


def forget_old() -> None:
    """Delete the rows of sessions that have not been used for a long time."""
    UpstreamSession.objects.filter(used_at__lt=Now() - FORGET_AFTER).delete()
