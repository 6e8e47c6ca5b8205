"""What the benchmarks' workers run."""

import random
import time

from agentops import Money, Run, tool, workflow

RESULT_CHARS = 1000
SLOW_SECONDS = 5


@tool(effect="once", category="internal")
def echo(number: int) -> int:
    return number


@workflow
def empty(run: Run, steps: int) -> int:
    return sum(echo(number) for number in range(steps))


@tool(effect="once", category="internal")
def fetch(number: int) -> str:
    # Random, so that nothing can be compressed away.
    return random.randbytes(RESULT_CHARS // 2).hex()


@workflow(max_steps=1000)
def bulky(run: Run, steps: int) -> int:
    return sum(len(fetch(number)) for number in range(steps))


@tool(effect="once", category="internal")
def dawdle() -> int:
    time.sleep(SLOW_SECONDS)
    return SLOW_SECONDS


@workflow
def slow(run: Run) -> int:
    return dawdle()


@tool(amount="amount")
def pay(amount: Money) -> float:
    return time.time()


@workflow
def reviewed(run: Run) -> float:
    """When its tool started."""
    return pay(Money("90", "USD"))


@workflow
def sleeping(run: Run) -> None:
    run.sleep(24 * 3600)
