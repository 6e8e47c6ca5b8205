from collections.abc import Iterable

from agentops.tasks.models import Step, StepKind


def grouped(steps: Iterable[Step]) -> list[list[Step]]:
    """One task's steps, call by call. The last step of each has the call's outcome."""
    calls: list[list[Step]] = []
    for step in steps:
        if step.begins_a_call:
            calls.append([])
        calls[-1].append(step)
    return calls


def shortfall(made: list[Step]) -> list[str]:
    """How a call that succeeded falls short of a result from its own tool, if it does."""
    first, last = made[0], made[-1]
    if not last.succeeded or last.undoes_id:
        return []
    if last.kind == StepKind.FALLBACK:
        return [f"{last.tool} stood in for {first.tool}, after {first.error}"]
    if last.kind in (StepKind.LAST_GOOD, StepKind.ESCALATION):
        return [f"{first.tool} failed with {first.error}. {last.note}"]
    return []
