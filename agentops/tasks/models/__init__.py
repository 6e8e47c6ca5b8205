"""The tables of tasks. A `Task` has many `Step`s, and a step has many `Attempt`s."""

from agentops.tasks.models.background import Heartbeat, JobFailure, Schedule
from agentops.tasks.models.batch import (
    IS_KEPT,
    NOT_STARTED,
    OPEN_LINES,
    Batch,
    DropList,
    Flag,
    Line,
    LineStatus,
)
from agentops.tasks.models.delivery import Delivery
from agentops.tasks.models.host_call import HostCall, HostCallStatus
from agentops.tasks.models.inheritance import Inheritance
from agentops.tasks.models.last_good import LastGood
from agentops.tasks.models.progress import ProgressReport
from agentops.tasks.models.reservation import Repeat, Reservation
from agentops.tasks.models.step import (
    BLOCKING_ERRORS,
    Attempt,
    ErrorKind,
    Outcome,
    Step,
    StepKind,
    StepStatus,
    group_by_call,
    load_all_steps,
    load_steps,
)
from agentops.tasks.models.task import (
    FINAL,
    IS_OPEN_OR_UNUSUAL,
    LARGE_FIELDS,
    SUMMED,
    Ending,
    State,
    Task,
    Trait,
    WaitingFor,
    lock_task,
)

__all__ = [
    "BLOCKING_ERRORS",
    "FINAL",
    "IS_KEPT",
    "IS_OPEN_OR_UNUSUAL",
    "LARGE_FIELDS",
    "NOT_STARTED",
    "OPEN_LINES",
    "SUMMED",
    "Attempt",
    "Batch",
    "Delivery",
    "DropList",
    "Ending",
    "ErrorKind",
    "Flag",
    "Heartbeat",
    "HostCall",
    "HostCallStatus",
    "Inheritance",
    "JobFailure",
    "LastGood",
    "Line",
    "LineStatus",
    "Outcome",
    "ProgressReport",
    "Repeat",
    "Reservation",
    "Schedule",
    "State",
    "Step",
    "StepKind",
    "StepStatus",
    "Task",
    "Trait",
    "WaitingFor",
    "group_by_call",
    "load_all_steps",
    "load_steps",
    "lock_task",
]
