from concurrent.futures import wait

from agentops.engine import leases
from agentops.engine.worker import Takeovers
from tests.driving import PAST_THE_LEASE, Desk, advance, start
from tests.watched_jobs import WatchedJobs, failing


def test_a_takeover_that_raises_is_reported_and_blocks_no_other(db, monkeypatch):
    desk, watched, looked = Desk(), WatchedJobs(monkeypatch), []
    bad, good = [leases.acquire(start(desk.pay).pk) for _ in range(2)]
    takeovers = Takeovers(lambda id: 1 / 0 if id == bad.pk else looked.append(id), threads=1)

    def take_over():
        takeovers.start_due()
        # Otherwise the test could move the clock, and check, before a takeover has failed.
        wait(takeovers.running.values())

    advance(PAST_THE_LEASE)
    watched.run(watched.add("take over tasks", take_over), seconds=5)
    assert good.pk in looked
    assert failing() == [("take over tasks", f"the task {bad.pk}")]
