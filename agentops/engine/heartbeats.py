"""Which parts are running. This informs people; no lease depends on it."""

import os
import socket
from collections import Counter
from datetime import timedelta

from agentops.engine.models import Heartbeat
from audit.now import Now

BEAT_SECONDS = 3
# Several beats, so that one slow moment raises no alarm.
ALIVE_FOR = timedelta(seconds=4 * BEAT_SECONDS)


def process_name() -> str:
    return f"{socket.gethostname()}:{os.getpid()}"


def beat(part: str) -> None:
    Heartbeat.objects.update_or_create(
        name=process_name(), defaults={"part": part, "expires_at": Now() + ALIVE_FOR}
    )
    Heartbeat.objects.filter(expires_at__lt=Now()).delete()


def leave() -> None:
    Heartbeat.objects.filter(name=process_name()).delete()


def alive() -> Counter[str]:
    return Counter(Heartbeat.objects.filter(expires_at__gt=Now()).values_list("part", flat=True))
