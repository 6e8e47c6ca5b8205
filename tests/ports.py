"""Ports that stay free until they are used, because nothing else in a run is given them."""

import os
import random
from itertools import cycle

from agentops.stack.ports import CANDIDATES, why_unusable

PER_PROCESS = 2000
RANGES = 8
_worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
_end = CANDIDATES.start - _worker % RANGES * PER_PROCESS
# Shuffled, so that two runs on one machine rarely meet.
_ports = cycle(random.SystemRandom().sample(range(_end - PER_PROCESS, _end), PER_PROCESS))


def free_port():
    return next(port for port in _ports if why_unusable(port) is None)
