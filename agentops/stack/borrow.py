"""The embedded database, for one command, while `agentops up` is not running."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from agentops.stack import postgres
from agentops.stack.child import running
from agentops.stack.home import Home
from agentops.stack.locks import locked


def turn(home: Home) -> AbstractContextManager[None]:
    """Held by whoever may start the embedded servers."""
    return locked(home.folder("run") / "start.lock", "another agentops command to finish")


def has_database(home: Home) -> bool:
    return bool(os.environ.get("DATABASE_URL") or running(home, "up") or running(home, "postgres"))


@contextmanager
def database(home: Home) -> Iterator[bool]:
    """Yields whether the database was started for this block alone."""
    if not os.environ.get("DATABASE_URL"):
        with turn(home):
            if not has_database(home):
                with postgres.server(home):
                    yield True
                return
    yield False
