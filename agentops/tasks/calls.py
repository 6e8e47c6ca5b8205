from collections.abc import Iterable

from agentops.tasks.models import Step


def grouped(steps: Iterable[Step]) -> list[list[Step]]:
    """One task's steps, call by call. The last step of each has the call's outcome."""
    calls: list[list[Step]] = []
    for step in steps:
        if step.begins_a_call:
            calls.append([])
        calls[-1].append(step)
    return calls
