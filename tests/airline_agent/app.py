"""An agent whose tools give the recorded results, and log each call."""

import json
import os
from pathlib import Path

from agentops import Permanent, agent, current_step, tool
from tests.airline.recordings import WRITES, load

HOME = Path(os.environ["AGENTOPS_HOME"])
CONVERSATIONS = load(os.environ["AIRLINE_RECORDINGS"])


def recorded(name):
    @tool(name=name, effect="once" if name in WRITES else "read", settle=1)
    def answer(**args) -> str:
        step = current_step()
        run, log = step.metadata["run"], HOME / f"run-{step.metadata['run']}.jsonl"
        lines = log.read_text().splitlines() if log.exists() else []
        earlier = {json.loads(line)["key"] for line in lines} - {step.idempotency_key}
        same = [call for call in CONVERSATIONS[run] if (call["tool"], call["args"]) == (name, args)]
        if not same:
            raise Permanent("this is no recorded call")
        place = [step.task_id, step.position]
        made = {"key": step.idempotency_key, "place": place, "tool": name, "args": args}
        with log.open("a") as file:
            file.write(json.dumps(made) + "\n")
        calls = CONVERSATIONS[run][len(earlier) :]
        return next(call["result"] for call in calls if call in same)

    return answer


NAMES = sorted(WRITES | {call["tool"] for calls in CONVERSATIONS for call in calls})
agent(
    "support",
    model="openai-chat:gpt-4o",
    instructions="You help an airline's customers.",
    tools=[recorded(name) for name in NAMES],
)
