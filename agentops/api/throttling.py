"""Limits how many requests a user or an address may send in a minute.

Each web process counts for itself, so counting waits for no other server. Ninja's throttles are
not used, because they keep every request's time in a cache, and see neither /mcp nor a bad token.
"""

import math
import threading
from collections import OrderedDict
from time import monotonic

from django.conf import settings

from agentops.accounts.callers import Caller

# No working client sends a bad token this often.
MAX_A_MINUTE_WITHOUT_TOKEN = 600
# Past this, the sender that has been silent for longest is forgotten, and gets a full bucket.
MAX_SENDERS_REMEMBERED = 10_000


class Throttled(Exception):
    """The sender has sent too many requests, and may try again after `retry_after` seconds."""

    def __init__(self, rule: str, retry_after: int) -> None:
        super().__init__(f"{rule} This one was not carried out. Try again in {retry_after} s.")
        self.retry_after = retry_after


class TokenBuckets:
    """A token bucket for each sender. It holds a minute's requests, and refills evenly."""

    def __init__(self) -> None:
        # Each sender's tokens and the time at which they were counted, the latest sender last.
        self._buckets: OrderedDict[str, tuple[float, float]] = OrderedDict()
        self._lock = threading.Lock()

    def take(self, sender: str, per_minute: int) -> int:
        """Take a token and return 0. If there is none, return the seconds until there is one."""
        with self._lock:
            now = monotonic()
            tokens, counted_at = self._buckets.pop(sender, (per_minute, now))
            tokens = min(per_minute, tokens + (now - counted_at) * per_minute / 60)
            if tokens >= 1:
                tokens -= 1
                retry_after = 0
            else:
                retry_after = math.ceil((1 - tokens) * 60 / per_minute)
            self._buckets[sender] = (tokens, now)
            if len(self._buckets) > MAX_SENDERS_REMEMBERED:
                self._buckets.popitem(last=False)
        return retry_after


# These are separate, so that bad tokens never cost a user anything, even from that user's address.
users = TokenBuckets()
addresses = TokenBuckets()


def count_request(caller: Caller | None, address: str) -> None:
    """Count a request against its caller, or else its address. Raises Throttled past the limit."""
    limit = settings.AGENTOPS_REQUESTS_PER_MINUTE
    if caller:
        retry_after = users.take(caller.actor.name, limit)
        rule = f"A user may send {limit:,} requests a minute."
    else:
        limit = min(limit, MAX_A_MINUTE_WITHOUT_TOKEN)
        retry_after = addresses.take(address, limit)
        rule = f"Without a valid token, an address may send {limit:,} requests a minute."
    if retry_after:
        raise Throttled(rule, retry_after)
