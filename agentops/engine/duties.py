"""Background work that repeats, and outlasts any outage."""

import logging
import threading
from collections.abc import Callable

from django.db import connection

logger = logging.getLogger(__name__)

PAUSE_AFTER_ERROR_SECONDS = 1


def start(duty: Callable[[], object], every: float, until: threading.Event) -> threading.Thread:
    """Each duty has its own thread, so that a slow one delays no other."""

    def repeat() -> None:
        failing = False
        while not until.is_set():
            try:
                duty()
                failing = False
            except Exception as error:
                # One line for an outage, and not one for each try.
                if not failing:
                    logger.warning("%s failed and will be tried again: %r", name, error)
                failing = True
            finally:
                connection.close()
            until.wait(PAUSE_AFTER_ERROR_SECONDS if failing else every)

    name = getattr(duty, "func", duty).__qualname__
    thread = threading.Thread(target=repeat, name=name, daemon=True)
    thread.start()
    return thread
