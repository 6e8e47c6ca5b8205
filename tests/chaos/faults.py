"""What is done to the installation. Each returns once it is over, or has been left to heal."""

import signal
import time
from contextlib import suppress

import psutil
import redis

from agentops.stack.supervisor import find_running, stop_processes
from tests.chaos.orders import TIMEOUT_SECONDS
from tests.chaos.people import patiently
from tests.waiting import until

LEASE_SECONDS = 2


class Faults:
    def __init__(self, site, operator, dice):
        self.site, self.operator, self.dice = site, operator, dice
        # From each trip's answer to the sending of its release.
        self.halts = []

    def draw(self, count):
        """Every kind comes once before any comes twice."""
        kinds = [self.kill_a_worker] * 2 + [self.freeze_a_worker, self.freeze_past_the_deadlines]
        kinds += [self.kill_the_clock, self.freeze_the_clock, self.empty_redis, self.restart_redis]
        kinds += [self.crash_postgresql, self.trip_the_switch]
        rounds = (self.dice.sample(kinds, len(kinds)) for _ in range(count))
        return [fault for each in rounds for fault in each][:count]

    def kill_a_worker(self):
        self._one("worker-*").kill()

    def freeze_a_worker(self):
        self._freeze(self._one("worker-*"), 2 * LEASE_SECONDS)

    def freeze_past_the_deadlines(self):
        self._freeze(self._one("worker-*"), TIMEOUT_SECONDS + 3)

    def kill_the_clock(self):
        self._one("clock").kill()

    def freeze_the_clock(self):
        self._freeze(self._one("clock"), LEASE_SECONDS)

    def empty_redis(self):
        def emptied():
            with suppress(redis.RedisError):
                return redis.Redis.from_url(self.site.home.embedded_redis_url()).flushall()

        until(emptied)

    def restart_redis(self):
        self._one("valkey").kill()

    def crash_postgresql(self):
        server = self._one("postgres")
        stop_processes([server, *server.children()], signal.SIGKILL)

    def trip_the_switch(self):
        patiently(lambda: self.operator.post("/kill-switch/trip", reason="a drill"))
        since = time.time()
        time.sleep(LEASE_SECONDS)
        self.halts.append((since, time.time()))
        patiently(lambda: self.operator.post("/kill-switch/release", reason="it is over"))

    def _one(self, pattern):
        return self.dice.choice(until(lambda: find_running(self.site.home, pattern)))

    def _freeze(self, process, seconds):
        with suppress(psutil.NoSuchProcess):
            process.suspend()
            time.sleep(seconds)
            process.resume()
