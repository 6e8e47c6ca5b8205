import json
import signal
import threading
from itertools import count

import pytest
from django.core.management import call_command

from agentops.accounts.callers import THE_SERVER
from agentops.engine import clock
from agentops.health import alerts
from agentops.notify import channels
from agentops.tasks import heartbeats, job_runner, jobs
from audit import sealing
from audit.models import Pending
from tests.driving import add_events, advance, in_thread
from tests.waiting import until

pytestmark = pytest.mark.usefixtures("db")


def test_a_silent_part_stops_counting_as_alive():
    heartbeats.beat("worker")
    assert heartbeats.count_by_part() == {"worker": 1}
    advance(13)
    assert heartbeats.count_by_part() == {}


@pytest.fixture
def _own_handlers():
    before = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    yield
    for number, handler in before.items():
        signal.signal(number, handler)


@pytest.mark.usefixtures("_own_handlers")
def test_the_clock_stops_whichever_thread_the_system_hands_sigterm_to():
    runs = count()

    def job():
        # The last only keeps a failure from hanging.
        receivers = {5: threading.current_thread(), 600: threading.main_thread()}
        if receiver := receivers.get(next(runs)):
            signal.pthread_kill(receiver.ident, signal.SIGTERM)

    clock.serve(lambda events: None, [clock.Periodic("test", job, 0.05)], ready_file=None)
    assert next(runs) < 600


@pytest.mark.usefixtures("_own_handlers")
def test_the_clock_command_pages_someone_though_it_cannot_seal(http, monkeypatch):
    channels.add(THE_SERVER, "pager", f"http://{http.address}", is_webhook=True)
    monkeypatch.setattr(sealing, "_seal_batch", lambda last: 1 / 0)
    monkeypatch.setattr(jobs, "REPORT_AFTER_SECONDS", 0)
    monkeypatch.setattr(job_runner, "CHECK_SECONDS", 0.05)
    monkeypatch.setattr(alerts, "WATCH_SECONDS", 0.05)

    def stop_once_paged():
        try:
            until(lambda: http.requests)
        finally:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGTERM)

    in_thread(stop_once_paged)
    call_command("clock")
    texts = [json.loads(body)["data"]["text"] for _, body in http.requests]
    assert texts == ['P1: The background job "seal the trail" is failing.']


@pytest.fixture
def seconds(monkeypatch):
    """The sealer's monotonic clock, which the test moves."""
    seconds = [1000.0]
    monkeypatch.setattr(clock, "monotonic", lambda: seconds[0])
    return seconds


def test_a_few_events_at_a_time_are_each_sealed_and_announced_at_once(seconds):
    announced = []
    sealer = clock.Sealer(lambda: announced.append(True))
    for _ in range(5):
        add_events(clock.BUSY_EVENTS - 1)
        sealer()
        assert not Pending.objects.exists()
    sealer()
    assert len(announced) == 5


def test_after_many_events_sealing_rests(seconds):
    sealer = clock.Sealer(lambda: None)
    add_events(clock.BUSY_EVENTS)
    sealer()
    add_events(1)
    sealer()
    assert Pending.objects.count() == 1
    seconds[0] += clock.BUSY_REST_SECONDS
    sealer()
    assert not Pending.objects.exists()
