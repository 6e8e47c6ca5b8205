from collections.abc import Iterator
from typing import Any

from django.core.management import CommandError
from django.db import connection
from django.db.migrations.executor import MigrationExecutor
from redis import RedisError

from agentops.commands.base import Base
from agentops.guards import kill_switch
from agentops.sdk import registry
from agentops.site.apps import load_apps
from agentops.tasks import heartbeats, latency, queue

Finding = tuple[str, str]


class Command(Base):
    help = "Check the installation and the apps. Exits 1 on an error, and 0 on warnings alone."

    def handle(self, **_: Any) -> None:
        load_apps()
        findings = [*_declarations(), *_servers()]
        for level, text in findings:
            self.say(f"{level:<8} {text}")
        if any(level == "error" for level, _ in findings):
            raise CommandError("AgentOps cannot work like this.")


def _declarations() -> Iterator[Finding]:
    if not registry.workflows:
        yield "warning", "No workflows are loaded. Name their modules in AGENTOPS_APPS."
    for name, tool in sorted(registry.tools.items()):
        is_decided = tool.compensation or tool.irreversible or tool.compensates
        if tool.effect == "once" and not is_decided:
            advice = f"Give it a @{name}.compensate, or mark it irreversible=True."
            yield "warning", f"A rollback cannot undo {name}. {advice}"


def _servers() -> Iterator[Finding]:
    executor = MigrationExecutor(connection)
    if executor.migration_plan(executor.loader.graph.leaf_nodes()):
        yield "error", "The database is behind the code. Run `agentops migrate`."
        return
    yield "ok", "The database is up to date."
    try:
        queue.client().ping()
        yield "ok", "Redis answers."
    except RedisError:
        yield "warning", "Redis does not answer, so no task starts."
    alive = heartbeats.alive()
    for part in ("worker", "clock"):
        yield "ok" if alive[part] else "warning", f"{part.capitalize()}s running: {alive[part]}."
    if halt := kill_switch.current():
        yield "warning", str(halt)
    for tool in latency.of_tools():
        if tool.is_tight:
            yield "warning", f"{tool.name} takes {tool.p95:.1f} s at p95, of {tool.timeout:g} s."
