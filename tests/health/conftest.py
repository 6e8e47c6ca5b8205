import pytest

from agentops import Permanent, Retry, Transient, tool, workflow
from agentops.sdk import registry
from agentops.tasks import actions
from tests.driving import Desk, Shop, advance, decide, raising, run, run_through_timers, start


class History:
    """Tasks that go in known ways, through the real engine."""

    def __init__(self, cast):
        self.cast, self.desk, self.shop = cast, Desk(), Shop()
        self.fail = raising()
        spare = tool(name="spare", effect="read")(lambda: "spare")
        retry = Retry(attempts=2, delay=10, jitter=0)
        look = tool(name="look", effect="read", retry=retry)(lambda: self.fail())
        lean = tool(name="lean", effect="read", fallback=[spare])(lambda: self.fail())

        @workflow
        def job(run, how: str):
            if how == "escalating":
                with run.escalating():
                    return look()
            return lean() if how == "leaning" else look()

        self.job = job

    def went(self, *errors, how="plain"):
        self.fail = raising(*errors)
        return run_through_timers(start(self.job, how=how))

    def well(self, times=1):
        return [self.went() for _ in range(times)]

    def badly(self):
        return self.went(Permanent("no"))

    def rescued(self):
        task = self.went(Permanent("no"), how="escalating")
        decide(self.cast.operator, task, "supply", results=["by hand"])
        return run(task)

    def reviewed(self, choice, after):
        task = run(start(self.desk.pay))
        advance(after)
        decide(self.cast.reviewer, task, choice, comment="because")
        return run(task)

    def stranded(self):
        task = start(self.job, how="plain")
        del registry.workflows["job"]
        run(task)
        registry.workflows["job"] = self.job
        return task

    def of_every_kind(self):
        self.well(3)
        self.went(Transient())
        self.went(Transient(), Transient())
        self.went(Permanent("no"), how="leaning")
        self.rescued()
        run(start(self.shop.shop, items="tea cake unsold"))
        self.reviewed("approve", after=60)
        self.reviewed("reject", after=600)
        cancelled = run(start(self.desk.pay))
        actions.cancel(self.cast.operator, cancelled.pk)
        run(cancelled)


@pytest.fixture
def history(cast):
    return History(cast)
