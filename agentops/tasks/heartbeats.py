"""Records which workers and clocks are running. No lease depends on this."""

import os
import secrets
import socket
from collections import Counter
from contextlib import suppress
from datetime import timedelta
from functools import cache
from pathlib import Path

from django.conf import settings
from django.db import DatabaseError
from django.db.models import QuerySet

from agentops.db import statements
from agentops.tasks import code_versions
from agentops.tasks.models import Heartbeat, JobFailure
from audit.now import Now

BEAT_SECONDS = 3
# Several beats, so that one slow moment raises no alarm.
ALIVE_FOR = timedelta(seconds=4 * BEAT_SECONDS)
# It is prepared, because it is a large part of what an idle installation does.
BEAT = """
    INSERT INTO tasks_heartbeat
        (name, part, auto_approves, code_versions, code_loaded_at, expires_at)
    SELECT name, part, auto_approves, code_versions, code_loaded_at, agentops_now() + alive_for
    FROM json_to_record($1) AS given (
        name text, part text, auto_approves boolean, code_versions jsonb,
        code_loaded_at timestamptz, alive_for interval
    )
    ON CONFLICT (name) DO UPDATE
    SET part = excluded.part, auto_approves = excluded.auto_approves,
        expires_at = excluded.expires_at
"""


@cache
def process_name() -> str:
    """Return the name of this process, which no other process has had."""
    # A restarted container has the same host name and process id.
    return f"{socket.gethostname()}:{os.getpid()}:{secrets.token_hex(2)}"


def beat(part: str) -> None:
    """Record that this process is alive. `part` is "worker" or "clock"."""
    own = {
        "name": process_name(),
        "part": part,
        "auto_approves": settings.AGENTOPS_AUTO_APPROVE,
        "code_versions": code_versions.own.versions,
        "code_loaded_at": code_versions.own.loaded_at,
        "alive_for": ALIVE_FOR,
    }
    statements.run(BEAT, own)


def prune() -> None:
    """Delete what dead processes have left behind."""
    Heartbeat.objects.filter(expires_at__lt=Now()).delete()
    JobFailure.objects.filter(expires_at__lt=Now()).delete()


def announce_ready(part: str, ready_file: Path | None) -> None:
    """Record that this process has loaded its code and can stop cleanly."""
    with suppress(DatabaseError):  # The next beat makes up for it.
        beat(part)
    if ready_file:
        ready_file.touch()


def announce_stopped() -> None:
    """Delete the heartbeat of this process."""
    with suppress(DatabaseError):  # It runs out by itself.
        Heartbeat.objects.filter(name=process_name()).delete()


def live_processes() -> QuerySet[Heartbeat]:
    """Return the heartbeats that have not run out."""
    return Heartbeat.objects.filter(expires_at__gt=Now())


def count_by_part() -> Counter[str]:
    """Return how many workers and how many clocks are alive."""
    return Counter(live_processes().values_list("part", flat=True))


def is_auto_approving() -> bool:
    """Whether this process or any live one approves calls without a person."""
    return (
        bool(settings.AGENTOPS_AUTO_APPROVE) or live_processes().filter(auto_approves=True).exists()
    )
