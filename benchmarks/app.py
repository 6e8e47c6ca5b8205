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


@tool(amount="amount", summary="Pay {amount} to {to}")
def transfer(to: str, amount: Money, reference: str) -> str:
    return reference


@workflow
def month_end(run: Run, count: int) -> int:
    """Three lines for each payee. Every fifth line is large, and every fiftieth a credit note."""

    def amount(n: int) -> Money:
        pounds = -n % 90 - 90 if n % 50 == 49 else 20_000 + n if n % 5 == 0 else 10 + n % 900
        return Money(f"{pounds}.{n % 100:02d}", "GBP")

    lines = [
        {"to": f"supplier-{n // 3}", "amount": amount(n), "reference": f"INV-{n}"}
        for n in range(count)
    ]
    return sum(line.status == "succeeded" for line in run.batch(transfer, lines))
