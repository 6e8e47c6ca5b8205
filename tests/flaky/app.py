"""An order in six steps, with the default retries. Each service keeps its own log."""

import json
import os
from pathlib import Path
from random import Random

from agentops import NotDone, RateLimited, Run, Transient, current_step, tool, workflow

HOME = Path(os.environ["AGENTOPS_HOME"])
SEED = 1
FAILURE_RATE = 0.1


def request(order, step, *, keeps_keys=False):
    """Half of the failures are refusals. The rest lose the request, or its answer."""
    current = current_step()
    dice = Random(f"{SEED} {order} {step} {current.attempt}")
    faults = ["busy", "rate limited", "request lost", "answer lost"]
    fault = dice.choice(faults) if dice.random() < FAILURE_RATE else None
    note("requests", order, step, fault)
    if fault in ("busy", "rate limited"):
        raise {"busy": Transient, "rate limited": RateLimited}[fault](fault)
    if fault == "request lost":
        raise TimeoutError(fault)
    seen = HOME / "keys" / current.idempotency_key
    if not (keeps_keys and seen.exists()):
        note("served", order, step)
        seen.parent.mkdir(exist_ok=True)
        seen.touch()
    if fault:
        raise ConnectionResetError(fault)
    return f"{step} {order}"


def note(log, *fields):
    with (HOME / f"{log}.jsonl").open("a") as lines:
        lines.write(json.dumps(fields) + "\n")


def service(step, effect):
    @tool(name=step, effect=effect, category="internal", timeout=10, settle=0)
    def call(order: int) -> str:
        return request(order, step, keeps_keys=effect == "idempotent")

    def verify(order: int) -> str:
        if not (HOME / "keys" / current_step().idempotency_key).exists():
            raise NotDone
        return f"{step} {order}"

    if effect == "once":
        call.verify(verify)
    return call


STEPS = {
    "find": "read",
    "reserve": "idempotent",
    "charge": "once",
    "quote": "read",
    "ship": "once",
    "record": "idempotent",
}
TOOLS = [service(step, effect) for step, effect in STEPS.items()]


@workflow
def fulfil(run: Run, order: int) -> list[str]:
    return [call(order) for call in TOOLS]
