"""When Django's database connections go back to their pool, and waiting out an outage.

A worker has hundreds of threads, and the pool has ten connections. So the rule is that a thread
holds no connection while it runs an app's code or waits for anything but the database. Code that
uses the ORM before either of those does so inside `connection_scope`. The connections of
`statements` are a pool of their own.
"""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from django.db import OperationalError, connection

logger = logging.getLogger(__name__)

Result = TypeVar("Result")

MAX_OUTAGE_SECONDS = 600
RETRY_SECONDS = 0.2


@contextmanager
def connection_scope() -> Iterator[None]:
    """Give this thread's connection back to the pool at the end of the block or function."""
    try:
        yield
    finally:
        connection.close()


def retry_during_outage(write: Callable[[], Result]) -> Result:
    """Call `write` until the database answers. A tool's answer exists only here until then."""
    give_up_at = time.monotonic() + MAX_OUTAGE_SECONDS
    while True:
        try:
            return write()
        except OperationalError as error:
            if time.monotonic() > give_up_at:
                raise
            logger.info("The database did not answer; trying again: %s", error)
            # The next try needs a connection that works.
            connection.close()
            time.sleep(RETRY_SECONDS)
