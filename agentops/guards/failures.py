"""Counts the failures in a row that open a breaker, and hears its probe."""

from enum import Enum, auto
from typing import Any

from django.db import transaction

from agentops.guards import breakers
from agentops.guards.models import Breaker, Cause, Scope
from agentops.guards.policy import versions
from agentops.sdk import registry
from agentops.sdk.faults import Fault
from agentops.sdk.tools import Tool
from agentops.tasks import events
from agentops.tasks.models import State, Step, Task, Trait
from audit.now import now


class Sign(Enum):
    WORKS = auto()
    FAILS = auto()
    # A business refusal neither adds to a row nor ends one, but it is an answer to a probe.
    DECLINES = auto()
    UNCLEAR = auto()


SIGNS: dict[str | None, Sign] = {
    None: Sign.WORKS,
    Fault.PERMANENT: Sign.DECLINES,
    # The service is up and has named its own wait; or it was the worker that failed.
    Fault.RATE_LIMIT: Sign.UNCLEAR,
    Fault.INTERRUPTED: Sign.UNCLEAR,
}


def count_attempt(task: Task, tool: Tool[..., Any], step: Step, is_watched: bool) -> None:
    """`is_watched` says that the tool's breaker has counted a failure."""
    sign = SIGNS.get(None if step.succeeded else step.faults[-1], Sign.FAILS)
    if is_watched or sign == Sign.FAILS:
        _count(Scope.TOOL, breakers.name_of(tool), task, sign, step.error)


def count_task(task: Task) -> None:
    # Plans share only their workflow's name, and one user's must not hold another's.
    if task.workflow in registry.workflows and registry.workflows[task.workflow].is_built_in:
        return
    if task.state == State.COMPLETED:
        sign = Sign.WORKS
    elif task.state == State.CANCELLED:
        sign = Sign.UNCLEAR
    else:
        # That people or the policy turned a task down says nothing against its workflow.
        sign = Sign.DECLINES if Trait.DECLINED in task.traits else Sign.FAILS
    watched = Breaker.objects.filter(scope=Scope.WORKFLOW, name=task.workflow, failures__gt=0)
    if sign == Sign.FAILS or watched.exists():
        _count(Scope.WORKFLOW, task.workflow, task, sign, task.error)


@transaction.atomic
def _count(scope: Scope, name: str, task: Task, sign: Sign, error: str) -> None:
    breaker = breakers.lock(scope, name, Cause.FAILURES)
    if breaker.opened_at and breaker.probe != task.pk:
        # It began before the breaker opened, so it says nothing of how things are now.
        return
    thresholds = versions.current().policy.breakers.of(scope, name)
    if sign == Sign.FAILS:
        breaker.failures += 1
        breaker.last_error = events.redacted(task, {"error": error})["error"]
    if breaker.opened_at and sign in (Sign.WORKS, Sign.DECLINES):
        breakers.close(breaker, "Its probe got through.")
    elif breaker.opened_at:
        breaker.next_at, breaker.probe = now() + thresholds.cool_down, None
        breaker.save()
        body = {"scope": scope.value, "name": name, "error": error}
        events.record(task, "breaker.probe_failed", body)
    elif sign == Sign.FAILS and thresholds.failures and breaker.failures >= thresholds.failures:
        counted = "attempts" if scope == Scope.TOOL else "tasks"
        reason = f"{breaker.failures} {counted} in a row failed, the last with {breaker.last_error}"
        breakers.open_breaker(breaker, reason, gap=thresholds.cool_down)
    else:
        breaker.failures = 0 if sign == Sign.WORKS else breaker.failures
        breaker.save()
