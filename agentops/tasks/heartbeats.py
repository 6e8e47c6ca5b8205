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

from agentops.tasks import code_versions
from agentops.tasks.models import Heartbeat, JobFailure
from audit.now import Now

BEAT_SECONDS = 3
# Several beats, so that one slow moment raises no alarm.
ALIVE_FOR = timedelta(seconds=4 * BEAT_SECONDS)


@cache
def process_name() -> str:
    """Return the name of this process, which no other process has had."""
    # A restarted container has the same host name and process id.
    return f"{socket.gethostname()}:{os.getpid()}:{secrets.token_hex(2)}"


def beat(part: str) -> None:
    """Record that this process is alive. `part` is "worker" or "clock"."""
    own = Heartbeat(
        name=process_name(),
        part=part,
        auto_approves=settings.AGENTOPS_AUTO_APPROVE,
        code_versions=code_versions.own.versions,
        code_loaded_at=code_versions.own.loaded_at,
        expires_at=Now() + ALIVE_FOR,
    )
    renewed = ["part", "auto_approves", "expires_at"]
    Heartbeat.objects.bulk_create(
        [own], update_conflicts=True, unique_fields=["name"], update_fields=renewed
    )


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
