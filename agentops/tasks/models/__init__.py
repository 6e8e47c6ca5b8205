from agentops.tasks.models.claim import Claim, Repeat
from agentops.tasks.models.delivery import Delivery
from agentops.tasks.models.heartbeat import Heartbeat
from agentops.tasks.models.job_failure import JobFailure
from agentops.tasks.models.last_good import LastGood
from agentops.tasks.models.schedule import Schedule
from agentops.tasks.models.step import Attempt, Outcome, Step, StepKind, StepStatus
from agentops.tasks.models.task import BULKY, FINAL, SUMMED, Ending, State, Task, Trait, WaitingFor

__all__ = [
    "BULKY",
    "FINAL",
    "SUMMED",
    "Attempt",
    "Claim",
    "Delivery",
    "Ending",
    "Heartbeat",
    "JobFailure",
    "LastGood",
    "Outcome",
    "Repeat",
    "Schedule",
    "State",
    "Step",
    "StepKind",
    "StepStatus",
    "Task",
    "Trait",
    "WaitingFor",
]
