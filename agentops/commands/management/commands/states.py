from typing import Any

from agentops.commands.base import AgentOpsCommand
from agentops.tasks.models import FINAL, State, Task


class Command(AgentOpsCommand):
    help = "Print a task's transitions as a Mermaid diagram."

    def handle(self, **_: Any) -> None:
        transitions = Task._meta.get_field("state").get_all_transitions(Task)
        edges = sorted(
            transitions, key=lambda edge: (State.values.index(str(edge.source)), edge.name)
        )
        self.say("stateDiagram-v2")
        self.say(f"    [*] --> {State.IDLE}")
        for edge in edges:
            self.say(f"    {edge.source} --> {edge.target}: {edge.name}")
        for state in FINAL:
            self.say(f"    {state} --> [*]")
