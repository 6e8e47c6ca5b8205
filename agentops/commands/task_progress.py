"""A task's progress as lines of text, for `task show` and `submit --wait`."""

from collections.abc import Iterator

from agentops.page_urls import page_url
from agentops.tasks import heartbeats, hosts
from agentops.tasks.models import State, Task
from agentops.tasks.models.report import Report
from approvals.models import Approval, Status


def progress_lines(task: Task) -> Iterator[str]:
    """Yield the task's finished steps, and then what it waits for or its report."""
    for step in task.steps.exclude(finished_at=None).order_by("position").defer("input", "output"):
        outcome = "not made." if step.is_simulated else step.error or step.status
        yield f"{step.position}. {step.summary}: {outcome} {step.note}".strip()
    if task.waiting_for:
        yield f"Waiting for {task.get_waiting_for_display().lower()}: {task.waiting_note}"
    if unserved := hosts.why_task_is_unserved(task):
        yield f"  {unserved}"
    for approval in Approval.objects.filter(task=task.pk, status=Status.PENDING):
        yield f"  Decide at {page_url('approval', approval.pk)}"
    if task.report:
        yield from _report_lines(task, task.report)
    elif not heartbeats.count_by_part()["worker"]:
        yield "No worker is running."


def _report_lines(task: Task, report: Report) -> Iterator[str]:
    yield from (f"Degraded: {note}" for note in task.degraded)
    yield from (f"Undone: {effect['summary']}" for effect in report["undone"])
    if task.state != State.COMPLETED:
        for effect in report["done"]:
            yield f"Done, and not undone: {effect['summary']}. {effect['note'] or ''}".strip()
    yield from (f"Next: {advice}" for advice in report["next"])
