"""A task's stream of server-sent events, and the progress that goes into it."""

import asyncio
import json
import queue
import random
import threading
import time

import pytest

from agentops import current_step, tool, workflow
from agentops.accounts import tokens
from agentops.accounts.callers import THE_SERVER
from agentops.api import task_stream, task_watcher
from agentops.engine import leases, progress, worker
from agentops.engine.execution import Execution
from agentops.engine.worker import run_task
from tests.api.conftest import detail
from tests.driving import (
    Pause,
    advance,
    begin,
    decide,
    fresh,
    in_thread,
    nudge,
    run,
    run_through_timers,
    start,
)
from tests.office import DIALECTS, call
from tests.pages import open_page, open_task
from tests.provider import Say
from tests.waiting import until


def parse(text):
    """Each event as its name, its id and its data."""
    blocks = [block.splitlines() for block in text.split("\n\n") if block.startswith("event")]
    fields = [[line.partition(": ")[2] for line in block] for block in blocks]
    return [(name, id, json.loads(data)) for name, id, data in fields]


def gist(events):
    keys = {"step": "tool", "waiting": "waiting_for", "end": "state"}
    return [f"{name} {data[keys.get(name, 'text')]}" for name, _, data in events]


class Stream:
    """An open connection."""

    def __init__(self, web, who, task, last_event_id=""):
        self.web, self.messages, self.is_asked = web, queue.Queue(), False
        self.is_over = False
        self.is_closed = asyncio.Event()
        path, headers = f"/api/v1/tasks/{task.pk}/stream", {"Last-Event-ID": last_event_id}
        self.served = web.call(who, "GET", path, self._receive, self._send, **headers)
        self.start, self.events = self.messages.get(timeout=60), []

    async def _receive(self):
        if not self.is_asked:
            self.is_asked = True
            return {"type": "http.request"}
        await self.is_closed.wait()
        return {"type": "http.disconnect"}

    async def _send(self, message):
        self.messages.put(message)

    def next(self):
        """Returns None once the server has ended the response."""
        # The comments that keep a connection open must not keep a failing test waiting.
        give_up_at = time.monotonic() + 60
        while not self.events:
            assert time.monotonic() < give_up_at
            if self.is_over:
                return None
            message = self.messages.get(timeout=60)
            self.events += parse(message.get("body", b"").decode())
            self.is_over = not message.get("more_body")
        return self.events.pop(0)

    def close(self):
        self.web.loop.call_soon_threadsafe(self.is_closed.set)
        self.served.result(60)


@pytest.fixture(autouse=True)
def _no_clock_announces(monkeypatch):
    monkeypatch.setattr(task_watcher, "SWEEP_SECONDS", 0.05)


def test_events_come_as_they_happen_and_the_stream_ends_with_the_task(api, web, cast, desk):
    def flow(run):
        run.progress("Paying", 0, 1)
        return desk.pay(run)

    task = begin(flow, by=cast.agent)
    stream = Stream(web, api.agent, task)
    assert (b"Content-Type", b"text/event-stream") in stream.start["headers"]
    run(task)
    assert stream.next()[2] == {"text": "Paying", "done": 0, "total": 1}
    assert gist([stream.next()]) == ["waiting approval"]
    decide(cast.reviewer, task)
    run(task)
    assert gist(iter(stream.next, None)) == ["step transfer", "end completed"]


def test_a_client_that_reconnects_at_random_sees_everything_once(api, web, cast, office):
    looking = [call("balance", f"Look {n}", days=n) for n in range(12)]
    task = run(office.start(*looking, "Done.", by=cast.agent))
    whole = list(iter(Stream(web, api.agent, task).next, None))
    assert [data["position"] for name, _, data in whole if name == "step"] == list(range(1, 26))

    dice, seen = random.Random(1), []
    while not seen or seen[-1][0] != "end":
        stream = Stream(web, api.agent, task, seen[-1][1] if seen else "")
        seen += filter(None, (stream.next() for _ in range(dice.randint(1, 5))))
        stream.close()
    assert seen == whole


def words(events):
    """Each piece of text, with None for a withdrawal."""
    texts = [data for name, _, data in events if name == "text"]
    return [None if data["withdrawn"] else data["text"] for data in texts]


def whole_stream(api, task):
    return parse(api.agent.get(f"/tasks/{task.pk}/stream").text)


def test_an_event_has_the_same_json_as_the_other_routes_give(api, cast):
    @tool(effect="read")
    def measure() -> list[float]:
        return [float("nan"), float("-inf")]

    task = run(begin(lambda run: measure(), by=cast.agent))
    (_, _, step), (_, _, end) = whole_stream(api, task)
    assert step["output"] == ["NaN", "-Infinity"]
    assert [step] == api.agent.get(f"/tasks/{task.pk}/steps").json()["items"]
    assert end == api.agent.get(f"/tasks/{task.pk}").json()


def test_the_text_of_an_unusable_reply_is_marked_as_withdrawn(api, cast, office):
    task = office.start(Say("It is 5", is_cut_off=True), "It is 500.", by=cast.agent)
    assert words(whole_stream(api, run_through_timers(task))) == ["It is 5", None, "It is 500."]


@pytest.mark.parametrize("model", DIALECTS)
def test_words_come_as_they_are_written_and_once_across_a_reconnect(api, web, cast, office, model):
    go_on = threading.Semaphore(0)
    reply = Say("It is 500.", after_word=lambda _: not go_on.acquire(timeout=60))
    task = office.start(reply, by=cast.agent, model=model)
    running, seen = in_thread(run_task, task.pk), []
    for _ in range(2):
        stream = Stream(web, api.agent, task, seen[-1][1] if seen else "")
        seen.append(stream.next())
        stream.close()
        go_on.release()
    go_on.release()
    running.result(60)
    run(task)
    seen += iter(Stream(web, api.agent, task, seen[-1][1]).next, None)
    assert words(seen) == ["It", " is", " 500."]
    assert gist(seen[3:]) == ["step clerk.model", "end completed"]


@pytest.mark.parametrize("model", DIALECTS)
def test_the_text_of_an_attempt_that_broke_off_is_withdrawn(api, web, cast, office, model):
    broken = Say("I have paid it all.", after_word=lambda text: text == "I have")
    office.troubles[model.partition(":")[2]] = [broken]
    task = run(office.start("I have not paid.", by=cast.agent, model=model))
    stream = Stream(web, api.agent, task)
    assert words([stream.next(), stream.next()]) == ["I have", None]
    assert run_through_timers(task).result == "I have not paid."
    assert "".join(words(iter(stream.next, None))) == "I have not paid."


def test_the_page_shows_what_a_model_is_still_writing(client, cast, office):
    pause = Pause()
    task = office.start(Say("<b>Half</b>", after_word=lambda _: pause()))
    running = pause.holding(task)
    client.force_login(cast.reviewer.user)
    until(lambda: "Written so far <b>Half</b>" in open_task(client, task).words())
    pause.end()
    running.result(60)
    run(task)
    assert "Written so far" not in open_task(client, task).words()


def test_an_open_stream_holds_no_permit_and_ends_with_its_token(api, web, cast, desk):
    task = run(start(desk.pay, by=cast.agent))
    streams = [Stream(web, api.agent, task) for _ in range(30)]
    assert all(stream.next()[0] == "waiting" for stream in streams)
    assert web.get(api.agent, "/tasks").result(60).status_code == 200
    tokens.revoke(THE_SERVER, cast.agent.user)
    decide(cast.reviewer, task)
    run(task)
    assert [stream.next() for stream in streams] == [None] * 30


def test_an_id_from_elsewhere_and_the_task_of_another_are_refused(api, cast, desk):
    path = f"/api/v1/tasks/{start(desk.pay, by=cast.operator).pk}/stream"
    assert api.agent.client.get(path).status_code == 404
    refused = api.operator.client.get(path, headers={"Last-Event-ID": "17"})
    assert "Last-Event-ID" in detail(refused, 422)


def test_progress_comes_before_its_step_and_is_not_repeated_by_a_replay(api, cast):
    @tool(effect="read")
    def scan() -> None:
        for page in (1, 2):
            current_step().progress(f"Page {page}", page, 2)

    def flow(run):
        run.progress("Begun")
        scan()
        run.progress("Resting")
        run.sleep(5)

    task = run_through_timers(nudge(run(begin(flow, by=cast.agent))))
    assert gist(parse(api.agent.get(f"/tasks/{task.pk}/stream").text)) == [
        *("progress Begun", "progress Page 1", "progress Page 2", "step scan"),
        *("progress Resting", "step run.sleep", "end completed"),
    ]


def test_an_async_tool_can_report_and_odd_numbers_fail_nothing(db):
    @tool(effect="read")
    async def scan() -> None:
        current_step().progress("Scanning\0", "many", float("nan"))

    task = run(begin(lambda run: scan()))
    assert task.state == "completed"
    report = until(task.progress_reports.first)
    assert (report.done, report.total) == (None, None)


def test_only_the_latest_reports_are_kept_and_the_page_shows_the_last(
    client, cast, monkeypatch, engine
):
    monkeypatch.setattr(progress, "MAX_KEPT", 2)

    def flow(run):
        for done in (1000, 2000, 3000):
            run.progress("<b>Rows</b>", done, 4000)
        run.sleep(60)

    task = engine.run(workflow(flow))
    assert task.progress == ["<b>Rows</b>: 2,000 of 4,000", "<b>Rows</b>: 3,000 of 4,000"]
    client.force_login(cast.operator.user)
    assert "3,000 of 4,000 · <b>Rows</b>" in open_page(client, f"/tasks/{task.id}/").words()


def test_a_task_that_was_read_under_a_lease_is_not_said_to_wait_once_it_has_ended(db):
    task = run(start(workflow(name="napping")(lambda run: run.sleep(60))))
    assert task_stream._still_waits(task)
    advance(61)
    execution = Execution(leases.acquire(task.pk), 10, lambda: False)
    read_meanwhile = fresh(task)
    worker.execute(execution)
    assert fresh(task).state == "completed"
    assert not task_stream._still_waits(read_meanwhile)
