"""Compares an open task with this process's code, without running a tool or writing anything.

The workflow is replayed as a worker would do it, but under no lease. It stops at the first thing
that a worker would have to do or to store.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn

from agentops.engine import step_runner
from agentops.engine.execution import Execution, Unwind
from agentops.engine.replay import Replay
from agentops.engine.steps import Call
from agentops.engine.tool_threads import run_in_thread
from agentops.sdk import files
from agentops.sdk.progress import Progress
from agentops.tasks import rerun_rules
from agentops.tasks.models import Step, StepKind, Task, load_steps
from agentops.tasks.wording import WaitingNote

# A workflow that is stuck in its own code must not keep the others from being compared.
MAX_SECONDS = 30


@dataclass(frozen=True)
class Difference:
    """Why a task would wait for code."""

    note: str
    # Why it could then not be run again on that code, if it could not.
    obstacle: str | None


def compare(task: Task) -> Difference | None:
    """Return how the code differs from what the task has done so far, or None if it does not."""
    execution = _ReadOnlyExecution(task)
    with _saving_no_files():
        run_in_thread(partial(_ReadOnlyReplay.run_here, execution))
        execution.is_done.wait(MAX_SECONDS)
    if not execution.note:
        return None
    return Difference(execution.note, rerun_rules.why_not_from(task, execution.differs_at))


class _ReadOnlyExecution(Execution):
    def __init__(self, task: Task) -> None:
        super().__init__(task, time_slice=0, is_stopping=lambda: False)
        # A task that was on its first lease when it was read may have steps by now.
        self.steps = load_steps(task.steps.all())
        # Until the replay gets to one of its ends, nothing is known.
        self.note: str = WaitingNote.NOT_COMPARED(seconds=MAX_SECONDS)
        self.differs_at: int | None = None

    def wait_for_code(self, note: str, differs_at: int | None = None) -> NoReturn:
        self.note, self.differs_at = note, differs_at
        raise Unwind

    def stop_as_the_same(self, *_: Any, **__: Any) -> NoReturn:
        self.note = ""
        raise Unwind

    # Whatever runs a step or stores something starts with one of these.
    lock_task = add_step = requeue_if_time_is_up = stop_as_the_same


class _ReadOnlyReplay(Replay):
    execution: _ReadOnlyExecution

    def progress(self, said: Progress) -> None:
        pass

    def _run_last_call(self, call: Call) -> None:
        step: Step = call.steps[-1]
        if not step.is_finished and step.kind == StepKind.TOOL:
            step_runner.check_against_code(self.execution, call.tool, step)
        if not step.succeeded:
            self.execution.stop_as_the_same()


@contextmanager
def _saving_no_files() -> Iterator[None]:
    """Keep files from being saved during the block.

    A file is saved when a call's arguments are encoded, which comes before any comparison.
    """
    real = files.store

    class ReadOnlyStore:
        def save(self, contents: Mapping[str, bytes], task_id: str | None) -> None:
            pass

        def read(self, file: files.File, task_id: str | None) -> bytes:
            assert real is not None
            return real.read(file, task_id)

    files.store = ReadOnlyStore()
    try:
        yield
    finally:
        files.store = real
