"""Takes over the tasks of silent workers, on threads that no backlog can fill."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from uuid import UUID

from django.db import transaction

from agentops.engine import leases
from agentops.tasks.models import Task

CHECK_SECONDS = 0.5


class Takeovers:
    def __init__(self, look: Callable[[UUID], None], threads: int) -> None:
        self.look = look
        self.threads = threads
        self.pool = ThreadPoolExecutor(threads, "takeover")
        self.running: dict[UUID, Future[None]] = {}

    def start_due(self) -> None:
        """Several workers may start on one task; its claim lets one through."""
        self.running = {id: future for id, future in self.running.items() if not future.done()}
        orphans = Task.objects.filter(leases.expired()).exclude(pk__in=self.running)
        # The claim of a row that a frozen worker has locked would keep a connection waiting.
        unlocked = orphans.select_for_update(no_key=True, skip_locked=True)
        oldest_first = unlocked.order_by("lease_expires_at").values_list("pk", flat=True)
        with transaction.atomic():
            ids = list(oldest_first[: self.threads - len(self.running)])
        for id in ids:
            self.running[id] = self.pool.submit(self.look, id)
