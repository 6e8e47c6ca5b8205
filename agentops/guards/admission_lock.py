"""The lock that makes a change to the guards take effect between admissions, never during one."""

from agentops.db import advisory_locks

# `agentops_admit` takes this advisory lock in shared mode. Unlike a row lock it queues fairly, so a
# stream of admissions cannot keep a trip waiting.
LOCK = "agentops.admission"


def acquire() -> None:
    """Hold the lock until this transaction ends.

    No attempt is admitted meanwhile, and those that come afterwards see what the transaction did.
    """
    advisory_locks.acquire(LOCK)
