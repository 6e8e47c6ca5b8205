"""The airline's tools, which give the recorded results and log each call."""

import json
import os
import threading
from contextlib import suppress
from pathlib import Path

from agentops import Permanent, Run, current_step, tool, workflow
from tests.airline.recordings import WRITES, load

HOME = Path(os.environ["AGENTOPS_HOME"])
CONVERSATIONS = load(os.environ["AIRLINE_RECORDINGS"])


def stall_if_asked(moment):
    """One write takes the request, and then stays in flight until its worker is killed."""
    with suppress(FileNotFoundError):
        (HOME / f"stall-{moment}").rename(HOME / f"stalled-{moment}-{os.getpid()}")
        threading.Event().wait()


def recorded(name):
    is_write = name in WRITES

    @tool(name=name, effect="once" if is_write else "read", loop_allowed=True, settle=1)
    def answer(**args) -> str:
        step = current_step()
        conversation = step.metadata["conversation"]
        call = CONVERSATIONS[conversation][step.position - 1]
        if (call["tool"], call["args"]) != (name, args):
            raise Permanent("this is not the recorded call")
        if is_write:
            stall_if_asked("before")
        with (HOME / "calls.jsonl").open("a") as log:
            log.write(json.dumps([conversation, step.position]) + "\n")
        if is_write:
            stall_if_asked("after")
        return call["result"]

    return answer


NAMES = WRITES | {call["tool"] for calls in CONVERSATIONS for call in calls}
TOOLS = {name: recorded(name) for name in NAMES}


@workflow
def conversation(run: Run, calls: list[dict]) -> list[str]:
    return [TOOLS[call["tool"]](**call["args"]) for call in calls]
