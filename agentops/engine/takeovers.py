"""Takes over the tasks of silent workers, on threads that no backlog can fill."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from uuid import UUID

from django.db import transaction

from agentops.engine import leases
from agentops.tasks import jobs
from agentops.tasks.models import Task

CHECK_SECONDS = 0.5


class Takeovers:
    def __init__(self, look: Callable[[UUID], None], threads: int) -> None:
        self.look = look
        self.threads = threads
        self.pool = ThreadPoolExecutor(threads, "takeover")
        self.running: dict[UUID, Future[object]] = {}

    def start_due(self) -> None:
        """Several workers may start on one task; its claim lets one through."""
        self.running = {id: future for id, future in self.running.items() if not future.done()}
        orphans = Task.objects.filter(leases.expired()).exclude(pk__in=self.running)
        # The claim of a row that a frozen worker has locked would keep a connection waiting.
        unlocked = orphans.select_for_update(no_key=True, skip_locked=True)
        oldest_first = unlocked.order_by("lease_expires_at").values_list("pk", flat=True)
        free = self.threads - len(self.running)
        with transaction.atomic():
            ids = list(oldest_first[: jobs.batch_size(free)])
        for id in [id for id in ids if jobs.is_ready(f"the task {id}")][:free]:
            # As an item of this job, a look that raises is logged, put aside and reported.
            look = jobs.detach(f"the task {id}", partial(self.look, id), may_take_long=True)
            self.running[id] = self.pool.submit(look)
