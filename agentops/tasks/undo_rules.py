"""What a rollback undoes and what it leaves.

The engine follows these rules, and the pages use them to say beforehand what a cancel will do.
"""

from typing import Any

from agentops.sdk.tools import Tool
from agentops.tasks.models import Step, StepKind, Task
from agentops.tasks.wording import ReportLine


def is_committed(effect: Step, task: Task) -> bool:
    """Whether the step came before its task's last `run.commit()`."""
    return effect.position < task.committed_at


def why_supplied_stays(effect: Step) -> str | None:
    """Return why the effect stays if a person has supplied its result, and otherwise None."""
    is_supplied = effect.kind == StepKind.ESCALATION and effect.succeeded
    return ReportLine.KEPT_AS_SUPPLIED(note=effect.note) if is_supplied else None


def why_not_undoable(effect: Step, tool: Tool[..., Any]) -> str | None:
    """Return why the step's effect has no compensation that could run, or None if it has one."""
    if tool.compensation is None:
        line = ReportLine.IRREVERSIBLE_TOOL if tool.irreversible else ReportLine.NO_COMPENSATION
        return line(tool=tool.name)
    return ReportLine.RESULT_WAS_LOST() if effect.succeeded and effect.error else None
