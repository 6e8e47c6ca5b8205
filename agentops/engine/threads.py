"""Threads that are used again, because starting one takes longer than an empty tool does.

An executor would wait at exit for a tool or a workflow that never returns.
"""

import threading
from collections.abc import Callable
from contextvars import Context
from queue import SimpleQueue

Inbox = SimpleQueue[Callable[[], None]]

_idle: list[Inbox] = []


def start(job: Callable[[], None]) -> None:
    """Run the job at once, with no context variable set."""
    try:
        inbox = _idle.pop()
    except IndexError:
        inbox = Inbox()
        threading.Thread(target=_serve, args=[inbox], daemon=True).start()
    inbox.put(job)


def _serve(inbox: Inbox) -> None:
    while True:
        Context().run(inbox.get())
        _idle.append(inbox)
