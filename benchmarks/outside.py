"""What the gate adds to an allowed outside call: python -m benchmarks.outside"""

import asyncio
import statistics
import tempfile
import time
from collections.abc import Callable

from agentops_gate import Gate

from tests.installation import Installation

CALLS, WARM_UP = 300, 30
POLICY = """
tools:
  get_order: {effect: read}
  refund: {amount: amount, currency: USD}
rules: [{name: small refunds, match: {tool: refund, amount_at_most: 50 USD}, then: allow}]
"""


def measure(name: str, call: Callable[[int], object]) -> None:
    times = []
    for number in range(WARM_UP + CALLS):
        started = time.perf_counter()
        call(number)
        times.append(1000 * (time.perf_counter() - started))
    median, p95 = (statistics.quantiles(times[WARM_UP:], n=20)[n] for n in (9, 18))
    print(f"{name}: median {median:.0f} ms, p95 {p95:.0f} ms")


def main() -> None:
    with tempfile.TemporaryDirectory() as directory, Installation(directory, no_proxy="*") as site:
        site.up().command("policy", "apply", "-", stdin=POLICY)
        gate = Gate(site.url, site.add_user("agent", "agent").token)

        @gate.tool
        def get_order(order: int) -> None: ...

        @gate.tool
        def refund(order: int, amount: int = 5) -> None: ...

        @gate.tool(name="refund")
        async def refund_soon(order: int, amount: int = 6) -> None: ...

        with gate.conversation("benchmark"), asyncio.Runner() as runner:
            measure("a read", get_order)
            measure("a write", refund)
            measure("an async write", lambda number: runner.run(refund_soon(number)))


if __name__ == "__main__":
    main()
