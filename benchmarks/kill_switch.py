"""A trip while agents load the server: python -m benchmarks.kill_switch [LOAD...]

Each load comes from a process of its own, with agents' tokens only. The trips are timed from here.
"""

import asyncio
import json
import multiprocessing
import random
import resource
import sys
import time
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass
from statistics import median, quantiles

import httpx

from benchmarks.stack import machine, ratios, running, spread
from tests.waiting import until

POLLS, USERS, UPLOADERS = 1500, 3, 12
ROUNDS, TRIPS = 3, 10
MIB = 2**20
MOST_TIMES_IDLE = 3


@dataclass(frozen=True)
class Load:
    # Each is sent again and again, on a connection of its own.
    requests: list[bytes]
    # The statuses that the answers may have.
    statuses: set[int]
    # How many of the requests have to stay open through all the trips, with no whole answer.
    held: int = 0
    # How many of those have to be streams that have begun.
    streams: int = 0


def request(token, path, body=None):
    head = f"{'POST' if body else 'GET'} {path} HTTP/1.1\r\nHost: localhost\r\n"
    head += f"Authorization: Bearer {token}\r\nAccept: application/json\r\n"
    head += f"Content-Type: application/json\r\nContent-Length: {len(body or b'')}\r\n\r\n"
    return head.encode() + (body or b"")


def compact(document):
    return json.dumps(document, separators=(",", ":")).encode()


def loads(agents):
    """The polls and the streams are of 1,500 tasks. A stored `[]` takes four bytes of a list."""
    first, polls, alone, streams = agents[0], [], [], []
    for number in range(POLLS):
        agent = agents[number % USERS]
        task = agent.submit("sleeping")
        polls.append(request(agent.token, f"/api/v1/tasks/{task}?wait=300"))
        alone += [polls[-1]] * USERS * (agent is first)
        streams.append(request(agent.token, f"/api/v1/tasks/{task}/stream"))

    def submitting(value, token=first.token):
        body = compact({"workflow": "sleeping", "metadata": {"value": value}})
        return request(token, "/api/v1/tasks", body)

    deep = json.loads("[" * 64 + "0" + "]" * 64)
    call = {"name": "echo", "arguments": {"number": [[]] * (MIB // 4)}}
    past_limits = [
        submitting([[]] * 600_000),
        submitting([[]] * (MIB // 4)),
        submitting([*[[]] * 200_000, deep]),
        submitting("x" * 2 * MIB),
        submitting([[]] * 600_000, "not-a-token"),
        request(first.token, "/mcp", compact({"id": 1, "method": "tools/call", "params": call})),
    ]
    yaml = compact({"plan": f"steps: [{'[],' * 45_000}]"})
    return {
        "polls": Load(polls, set(), held=POLLS),
        "polls-of-one-token": Load(alone, {429}, held=1000),
        "streams": Load(streams, set(), held=POLLS, streams=POLLS),
        "past-limits": Load(past_limits * (UPLOADERS // 6), {200, 401, 413, 422, 429}),
        "cheap": Load([request(first.token, "/api/v1/tasks?limit=1")] * 500, {200, 429, 503}),
        "yaml": Load([request(first.token, "/api/v1/plans", yaml)] * UPLOADERS, {422, 503}),
        "large-valid": Load([submitting([[]] * 250_000)] * UPLOADERS, {201, 503}),
    }


async def read_chunks(reader):
    """Reads a stream to its end, which is a chunk of no bytes."""
    while size := int(await reader.readline(), 16):
        await reader.readexactly(size + len(b"\r\n"))
    await reader.readline()


async def send_for_ever(port, message, statuses, unanswered, streaming):
    """It ignores Retry-After, as a runaway script would."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    while True:
        writer.write(message)
        await writer.drain()
        head = (await reader.readuntil(b"\r\n\r\n")).lower()
        if b"text/event-stream" in head:
            streaming.add(asyncio.current_task())
            await read_chunks(reader)
        else:
            await reader.readexactly(int(head.partition(b"content-length:")[2].split()[0]))
        statuses[int(head.split()[1])] += 1
        unanswered.discard(asyncio.current_task())


def send_load(port, load, pipe):
    """Runs until it is told to stop, and then says what was answered."""

    async def send_all():
        statuses, unanswered, streaming, senders = Counter(), set(), set(), []
        for message in load.requests:
            sending = send_for_ever(port, message, statuses, unanswered, streaming)
            senders.append(asyncio.create_task(sending))
            await asyncio.sleep(0)
        while not (load.held or statuses or any(each.done() for each in senders)):
            await asyncio.sleep(0.1)
        pipe.send("started")
        # Only what is answered during the trips counts.
        await asyncio.to_thread(pipe.recv)
        statuses.clear()
        unanswered.update(senders)
        streams = len(streaming)
        await asyncio.to_thread(pipe.recv)
        failures = [repr(each.exception()) for each in senders if each.done()]
        pipe.send((statuses, len(unanswered), streams, failures))

    asyncio.run(send_all())


def until_settled(site):
    """Until the server has worked off its queues. The polls that it holds are then all waiting."""
    tokens_read = """SELECT seq_scan + idx_scan FROM pg_stat_user_tables
        WHERE relname = 'accounts_token'"""

    def is_settled():
        before = site.sql(tokens_read)
        busy = site.process("web").cpu_percent(interval=2)
        return busy < 25 and site.sql(tokens_read) == before

    until(is_settled, 300)


@contextmanager
def under(site, load):
    ours, theirs = multiprocessing.Pipe()
    sender = multiprocessing.Process(target=send_load, args=(site.port, load, theirs))
    sender.start()
    try:
        ours.recv()
        time.sleep(2)
        if load.held:
            until_settled(site)
        ours.send("count")
        yield
        ours.send("stop")
        statuses, unanswered, streams, failures = ours.recv()
    finally:
        sender.kill()
        sender.join()
    assert not failures, failures[:3]
    assert statuses.keys() <= load.statuses, statuses
    assert not load.held or unanswered == load.held, (unanswered, statuses)
    assert streams == load.streams, streams
    until_settled(site)


class Operator:
    """Each trip comes on a new connection, as it would in an emergency."""

    def __init__(self, site):
        self.user = site.add_user("operator", "operator")
        self.pages = httpx.Client(
            base_url=site.url, headers={"Connection": "close"}, trust_env=False
        )
        self.pages.get("/sign-in/")
        self._post("/sign-in/", username=self.user.name, password=self.user.password)

    def by_api(self):
        assert self.user.post("/kill-switch/trip", reason="Drill")["halted"]

    def by_console(self):
        assert self._post("/controls/trip/", reason="Drill").headers["Location"] == "/controls/"
        # Or the messages that no page has shown would pile up.
        self.pages.cookies.delete("messages")

    def _post(self, path, **form):
        token = {"csrfmiddlewaretoken": self.pages.cookies["agentops_csrf"]}
        return self.pages.post(path, data=form | token, timeout=120)


def milliseconds(trip):
    times = []
    for _ in range(TRIPS):
        # At random moments, so that the trips do not fall into step with the load.
        time.sleep(random.uniform(0.05, 0.25))
        started = time.perf_counter()
        trip()
        times.append(1000 * (time.perf_counter() - started))
    return times


def measure(site, operator, name, load):
    ways = {"API": operator.by_api, "console": operator.by_console}
    idle, loaded, threads = {way: [] for way in ways}, {way: [] for way in ways}, 0
    for _ in range(ROUNDS):
        for way, trip in ways.items():
            idle[way].append(milliseconds(trip))
        with under(site, load):
            for way, trip in ways.items():
                loaded[way].append(milliseconds(trip))
            threads = max(threads, site.process("web").num_threads())
    for way in ways:
        before, during = ([median(times) for times in side[way]] for side in (idle, loaded))
        every = [each for times in loaded[way] for each in times]
        is_met = median(ratios(during, before)) <= MOST_TIMES_IDLE
        print(
            f"{name}, by {way}: idle {median(before):.0f} ms, loaded {median(during):.0f} ms, "
            f"p90 {quantiles(every, n=10)[-1]:.0f} ms, most {max(every):.0f} ms, "
            f"ratio {spread(ratios(during, before), '.1f')}, {threads} threads"
            + ("" if is_met else f"; OVER {MOST_TIMES_IDLE} times"),
            flush=True,
        )


def main():
    print(machine())
    allowed, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(allowed, 2 * POLLS), most))
    with running() as site:
        operator = Operator(site)
        every = loads([site.add_user(f"agent-{number}", "agent") for number in range(USERS)])
        asleep = "SELECT count(*) FROM tasks_task WHERE waiting_for = 'timer'"
        until(lambda: site.sql(asleep)[0][0] == POLLS, 300)
        operator.by_api()
        operator.by_console()
        for name in sys.argv[1:] or every:
            measure(site, operator, name, every[name])


if __name__ == "__main__":
    main()
