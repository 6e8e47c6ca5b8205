"""What is done to the installation. Each returns once it is over, or has been left to heal."""

import signal
import time
from collections import Counter
from contextlib import suppress
from itertools import cycle

import psutil
import redis

from agentops.stack.supervisor import find_running, is_alive, stop_processes
from tests.chaos import bank
from tests.chaos.orders import CORRECTION, CUTS, DEPLOYS, HOST_FAULTS, PATCH, TIMEOUT_SECONDS
from tests.chaos.people import patiently
from tests.chaos.processes import REMOTE_WORKER, ready_file
from tests.waiting import until

LEASE_SECONDS = 2
PAST_THE_LEASE, PAST_THE_DEADLINES = 2 * LEASE_SECONDS, TIMEOUT_SECONDS + 3
# A fault that finds nothing to hit in this time comes anyway. The count of its path shows that.
SECONDS_TO_AIM = 20
# So many orders after a patch's own round take the new way. The next patch needs some that do not.
ORDERS_AFTER_A_PATCH = 40
# Each is a method of Faults. A short run has only the first ones.
KINDS = [
    *("kill_a_worker", "freeze_a_worker", "crash_postgresql", "restart_redis", "trip_the_switch"),
    *("kill_the_host", *CUTS, *DEPLOYS),
    *("freeze_the_host", "freeze_past_the_deadlines", "kill_the_clock", "freeze_the_clock"),
    *("empty_redis", "kill_a_worker"),
]


def draw(count, dice):
    """Every kind comes once before any comes twice."""
    turns = (KINDS[: count - done] for done in range(0, count, len(KINDS)))
    return [fault for kinds in turns for fault in dice.sample(kinds, len(kinds))]


class Release:
    """The module `chaos_release`, which says to which orders the app's changes apply."""

    def __init__(self, folder):
        folder.mkdir()
        self.folder, self.bounds = folder, {}
        self.write(PATCHED_BELOW=0, CORRECTED_BELOW=0)

    def write(self, **bounds):
        self.bounds |= bounds
        draft = self.folder / "draft"
        draft.write_text("".join(f"{name} = {bound}\n" for name, bound in self.bounds.items()))
        # In one move, because a process may be starting.
        draft.replace(self.folder / "chaos_release.py")


class Faults:
    def __init__(self, site, people, proxy, release, dice):
        self.site, self.people, self.records = site, people, people.records
        self.proxy, self.release, self.dice = proxy, release, dice
        self.cut_seconds = {cut: cycle([PAST_THE_LEASE, PAST_THE_DEADLINES]) for cut in CUTS}
        self.stops = {PATCH: cycle(["killed", "drained"]), CORRECTION: cycle(["drained", "killed"])}
        self.deploys, self.longest_stop = Counter(), 0

    def make(self, fault, tasks):
        """Submit the tasks, and make the fault while they are under way."""
        # Its own orders go last, so that they are still under way even if submitting is slow.
        tasks = sorted(tasks, key=lambda task: task[0].path == fault)
        if fault in CUTS:
            self.wait_for_worker(REMOTE_WORKER)
            self._submit_and_stall(tasks, REMOTE_WORKER)
        elif fault in HOST_FAULTS:
            self._submit_and_stall(tasks, "host")
        else:
            self.people.submit(tasks)
        if fault in DEPLOYS:
            self._wait_for_a_request({task[0].number for task in tasks if task[0].path == fault})
        self.records.struck_at[fault].append(time.time())
        getattr(self, fault)()

    def wait_for_worker(self, name):
        until(lambda: find_running(self.site.home, name) and ready_file(self.site, name).exists())

    def kill_a_worker(self):
        self._kill(self._one("worker-*"))

    def freeze_a_worker(self):
        self._freeze(self._one("worker-*"), PAST_THE_LEASE)

    def freeze_past_the_deadlines(self):
        self._freeze(self._one("worker-*"), PAST_THE_DEADLINES)

    def drop_a_workers_packets(self):
        self._cut_off(self.proxy.silent, next(self.cut_seconds["drop_a_workers_packets"]))

    def reset_a_workers_connections(self):
        self._cut_off(self.proxy.resetting, next(self.cut_seconds["reset_a_workers_connections"]))

    def kill_the_host(self):
        self._kill(self._one("host"))

    def freeze_the_host(self):
        self._freeze(self._one("host"), PAST_THE_DEADLINES)

    def kill_the_clock(self):
        self._kill(self._one("clock"))

    def freeze_the_clock(self):
        self._freeze(self._one("clock"), LEASE_SECONDS)

    def empty_redis(self):
        def emptied():
            with suppress(redis.RedisError):
                return redis.Redis.from_url(self.site.home.embedded_redis_url()).flushall()

        until(emptied)

    def restart_redis(self):
        self._kill(self._one("valkey"))

    def crash_postgresql(self):
        server = self._one("postgres")
        stop_processes([server, *server.children()], signal.SIGKILL)

    def trip_the_switch(self):
        patiently(lambda: self.people.staff.post("/kill-switch/trip", reason="a drill"))
        since = time.time()
        time.sleep(LEASE_SECONDS)
        self.records.halts.append((since, time.time()))
        patiently(lambda: self.people.staff.post("/kill-switch/release", reason="it is over"))

    def deploy_a_patch(self):
        self._deploy(PATCH, PATCHED_BELOW=self.people.next_number + ORDERS_AFTER_A_PATCH)

    def deploy_a_correction(self):
        self._deploy(CORRECTION, CORRECTED_BELOW=self.people.next_number)

    def _deploy(self, kind, **bounds):
        """It returns once no worker has the old code. Their supervisors start new ones."""
        self.release.write(**bounds)
        how, started = next(self.stops[kind]), time.monotonic()
        workers = find_running(self.site.home, "worker-*")
        stop_processes(workers, signal.SIGTERM if how == "drained" else signal.SIGKILL)
        self.deploys[how] += 1
        self.longest_stop = max(self.longest_stop, time.monotonic() - started)

    def _submit_and_stall(self, tasks, caller):
        """Return while the bank has a payment of this caller, which it will make after a lease."""
        address = self.people.bank
        bank.ask(address, "stall", caller=caller)
        self.people.submit(tasks)
        with suppress(AssertionError):
            until(
                lambda: bank.ask(address, "is_stalling", for_seconds=LEASE_SECONDS), SECONDS_TO_AIM
            )
        bank.ask(address, "stall", caller=None)

    def _wait_for_a_request(self, numbers):
        def is_asked():
            return any(each["args"].get("order") in numbers for each in self.people.pending())

        with suppress(AssertionError):
            until(lambda: not numbers or is_asked(), SECONDS_TO_AIM)

    def _cut_off(self, cut, seconds):
        with cut():
            ends_at = time.monotonic() + seconds
            # Decisions wake their tasks through Redis, so the worker goes on getting work.
            self.people.attend()
            time.sleep(max(ends_at - time.monotonic(), 0))

    def _one(self, pattern):
        return self.dice.choice(until(lambda: find_running(self.site.home, pattern)))

    def _kill(self, process):
        with suppress(psutil.NoSuchProcess):
            process.kill()
        until(lambda: not is_alive(process))

    def _freeze(self, process, seconds):
        with suppress(psutil.NoSuchProcess):
            process.suspend()
            time.sleep(seconds)
            process.resume()
