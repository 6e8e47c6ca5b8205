"""The request rate. Each web process counts for itself, so counting waits for no other server.

Ninja's throttles keep every request's time in a cache, and see neither /mcp nor a bad token.
"""

import math
import threading
from collections import OrderedDict
from time import monotonic

from django.conf import settings

from agentops.accounts.callers import Caller

# Nothing that works sends a bad token this often.
MAX_A_MINUTE_WITHOUT_TOKEN = 600
# Past this, the one that has been silent for longest gets a fresh allowance.
MAX_SENDERS_REMEMBERED = 10_000


class Throttled(Exception):
    def __init__(self, rule: str, seconds: int) -> None:
        super().__init__(f"{rule} This one was not carried out. Try again in {seconds} s.")
        self.seconds = seconds


class TokenBuckets:
    """A token bucket for each sender. It holds a minute's requests, and refills evenly."""

    def __init__(self) -> None:
        self._left: OrderedDict[str, tuple[float, float]] = OrderedDict()
        self._lock = threading.Lock()

    def take(self, sender: str, a_minute: int) -> int:
        """Zero, or the seconds until there is one to take. A refusal uses nothing up."""
        with self._lock:
            now = monotonic()
            left, then = self._left.pop(sender, (a_minute, now))
            left = min(a_minute, left + (now - then) * a_minute / 60)
            self._left[sender] = (left - 1 if left >= 1 else left, now)
            if len(self._left) > MAX_SENDERS_REMEMBERED:
                self._left.popitem(last=False)
        return 0 if left >= 1 else math.ceil((1 - left) * 60 / a_minute)


# Apart, so that bad tokens never cost a user anything, even from that user's address.
users, addresses = TokenBuckets(), TokenBuckets()


def count_request(caller: Caller | None, address: str) -> None:
    """Raises TooFast."""
    limit = settings.AGENTOPS_REQUESTS_PER_MINUTE
    if caller:
        if seconds := users.take(caller.actor.name, limit):
            raise Throttled(f"A user may send {limit:,} requests a minute.", seconds)
        return
    limit = min(limit, MAX_A_MINUTE_WITHOUT_TOKEN)
    if seconds := addresses.take(address, limit):
        rule = f"Without a valid token, an address may send {limit:,} requests a minute."
        raise Throttled(rule, seconds)
