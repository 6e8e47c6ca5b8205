"""Starts the embedded database for one command, while `agentops up` is not running."""

import os
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from agentops.stack import postgres
from agentops.stack.errors import StackError
from agentops.stack.home import Home
from agentops.stack.locks import locked
from agentops.stack.supervisor import find_running


def start_lock(home: Home) -> AbstractContextManager[None]:
    """Return the lock that a process has to hold while it may start the embedded servers."""
    return locked(home.folder("run") / "start.lock", "another agentops command to finish")


def has_database(home: Home) -> bool:
    """Whether DATABASE_URL names a database, or the embedded one is running or being started."""
    return bool(
        os.environ.get("DATABASE_URL") or find_running(home, "up") or find_running(home, "postgres")
    )


@contextmanager
def start_if_needed(home: Home, *, create: bool) -> Iterator[bool]:
    """Make sure that there is a database during the block. Yields whether it was started for it.

    Without `create`, a home that has no database yet raises StackError.
    """
    if not os.environ.get("DATABASE_URL"):
        launch = home.last_launch()
        if launch and launch.own_database:
            raise StackError(f"The last start from {home.path} used DATABASE_URL. Set it here too.")
        with start_lock(home):
            if not has_database(home):
                if not create and not postgres.exists(home):
                    raise StackError(
                        f"There is no database in {home.path}. "
                        "Set AGENTOPS_HOME or DATABASE_URL as they are set for the workers."
                    )
                doing = "using its stored data" if postgres.exists(home) else "making its database"
                print(f"AgentOps is not up in {home.path}; {doing}.", file=sys.stderr)
                with postgres.server(home):
                    yield True
                return
    yield False
