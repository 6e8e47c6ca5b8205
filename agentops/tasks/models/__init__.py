from agentops.tasks.models.heartbeat import Heartbeat
from agentops.tasks.models.step import Attempt, Outcome, Step, StepStatus
from agentops.tasks.models.task import FINAL, State, Task, WaitingFor

__all__ = [
    "FINAL",
    "Attempt",
    "Heartbeat",
    "Outcome",
    "State",
    "Step",
    "StepStatus",
    "Task",
    "WaitingFor",
]
