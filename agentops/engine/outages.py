import logging
import time
from collections.abc import Callable
from typing import TypeVar

from django.db import OperationalError, connection

logger = logging.getLogger(__name__)

Result = TypeVar("Result")

MAX_OUTAGE_SECONDS = 600
RETRY_SECONDS = 0.2


def persistently(write: Callable[[], Result]) -> Result:
    """Wait out a database outage. A tool's answer exists only here until it is written."""
    give_up_at = time.monotonic() + MAX_OUTAGE_SECONDS
    while True:
        try:
            return write()
        except OperationalError as error:
            if time.monotonic() > give_up_at:
                raise
            logger.info("The database did not answer; trying again: %s", error)
            connection.close()
            time.sleep(RETRY_SECONDS)
