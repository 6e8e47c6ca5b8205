"""A user's app. Its effects are lines in a file, which no restore undoes."""

import os
import time
from pathlib import Path

from agentops import Run, tool, workflow


def act(name):
    with Path("ledger").open("a") as ledger:
        ledger.write(f"{name} {os.getpid()}\n")
    while Path(f"{name}.hold").exists():
        time.sleep(0.02)
    return name


@tool(summary="Pay {name}")
def pay(name: str) -> str:
    return act(name)


@tool(category="internal", timeout=120)
def ship(name: str) -> str:
    return act(name)


@workflow
def paying(run: Run, name: str) -> str:
    return pay(name)


@workflow
def shipping(run: Run, names: list[str], after: int = 0) -> list[str]:
    if after:
        run.sleep(after)
    return [ship(name) for name in names]
