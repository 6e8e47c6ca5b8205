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


@workflow
def napping(run: Run, seconds: float) -> None:
    run.sleep(seconds)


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


@tool(effect="once", category="internal", amount="amount")
def charge(number: int, amount: Money) -> int:
    return number


@workflow
def charges(run: Run, steps: int) -> int:
    return sum(charge(number, Money("1", "USD")) for number in range(steps))


@tool(effect="read")
def look_up(key: str) -> float:
    return time.time()


@tool(effect="read")
def ping(number: int) -> float:
    return time.time()


@workflow
def looking_up(run: Run, key: str) -> float:
    return look_up(key)


@workflow
def pings(run: Run, count: int) -> list[float]:
    """When each of its calls started."""
    return [ping(number) for number in range(count)]


@tool(effect="read")
def export(number: int) -> list[dict[str, str]]:
    # Rows of 100 bytes, which take several times that in memory.
    return [{"id": f"{n:06d}", "text": random.randbytes(35).hex()} for n in range(5000)]


@workflow
def exports(run: Run, count: int) -> None:
    for number in range(count):
        export(number)
    run.sleep(24 * 3600)


@workflow(max_steps=3000)
def watching(run: Run, steps: int, wakes: int) -> list[float]:
    """When each of the calls that follow a wake started."""
    for number in range(steps):
        echo(number)
    times = []
    for number in range(wakes):
        run.wait_for("wake")
        times.append(ping(number))
    return times
