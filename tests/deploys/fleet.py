"""Workers with different versions of a workflow, which the test's own process plays in turn."""

from datetime import UTC, datetime, timedelta

from agentops import workflow
from agentops.engine import deploys
from agentops.sdk import registry
from agentops.tasks import code_versions, heartbeats
from agentops.tasks.models import Heartbeat
from tests.driving import run_all


def deploy(body, name="flow"):
    registry.workflows.pop(name, None)
    return workflow(name=name)(body)


class Fleet:
    def __init__(self, monkeypatch):
        self.monkeypatch, self.workers = monkeypatch, {}
        self.check = deploys.WakeChangedTasks()

    def start(self, name, **functions):
        """Start a worker that has these workflows. The same function is the same version."""
        loaded_at = datetime.now(UTC) + timedelta(seconds=len(self.workers))
        versions = {flow: str(id(fn)) for flow, fn in functions.items()}
        self.workers[name] = functions, code_versions.Code(versions, loaded_at)
        self.become(name)
        with self.monkeypatch.context() as patch:
            patch.setattr(heartbeats, "process_name", lambda: name)
            heartbeats.beat("worker")

    def become(self, name):
        """Have that worker take the next tasks."""
        functions, code = self.workers[name]
        self.monkeypatch.setattr(code_versions, "own", code)
        for flow, fn in functions.items():
            deploy(fn, flow)

    def stop(self, name):
        Heartbeat.objects.filter(name=name).delete()

    def replace(self, old, new, **functions):
        self.stop(old)
        self.start(new, **functions)
        self.settle()

    def settle(self):
        """Let the clock look for changed tasks, and the current worker run them."""
        self.check()
        run_all()
