"""What the gate adds to an allowed outside call: python -m benchmarks.outside"""

import asyncio
import statistics
import tempfile
import time
from collections.abc import Callable
from itertools import count

from agentops_gate import Gate

from tests.installation import Installation

CALLS, WARM_UP = 300, 30
# The calls that the long conversation has had before the ones that are timed.
LONG = 5000
# More than the longest cycle that the loop guard looks for, so reading them in turn is no loop.
ORDERS_READ_AGAIN = 51
POLICY = """
tools:
  get_order: {effect: read}
  refund: {amount: amount, currency: USD}
rules: [{name: small refunds, match: {tool: refund, amount_at_most: 50 USD}, then: allow}]
"""


def measure(call: Callable[[], object], warm_up: int = WARM_UP) -> str:
    times = []
    for _ in range(warm_up + CALLS):
        started = time.perf_counter()
        call()
        times.append(1000 * (time.perf_counter() - started))
    median, p95 = (statistics.quantiles(times[warm_up:], n=20)[n] for n in (9, 18))
    return f"median {median:.0f} ms, p95 {p95:.0f} ms"


def main() -> None:
    with tempfile.TemporaryDirectory() as directory, Installation(directory, no_proxy="*") as site:
        site.up().command("policy", "apply", "-", stdin=POLICY)
        gate = Gate(site.url, site.add_user("agent", "agent").token)
        numbers = count(ORDERS_READ_AGAIN)

        @gate.tool
        def get_order(order: int) -> None: ...

        @gate.tool
        def refund(order: int, amount: int = 5) -> None: ...

        @gate.tool(name="refund")
        async def refund_soon(order: int, amount: int = 6) -> None: ...

        with asyncio.Runner() as runner:
            # Each with its calls to warm up. The last is timed from an order's third read.
            kinds = {
                "a read": (lambda: get_order(next(numbers)), WARM_UP),
                "a write": (lambda: refund(next(numbers)), WARM_UP),
                "an async write": (lambda: runner.run(refund_soon(next(numbers))), WARM_UP),
                "a repeated read": (
                    lambda: get_order(next(numbers) % ORDERS_READ_AGAIN),
                    2 * ORDERS_READ_AGAIN,
                ),
            }
            for name, (call, warm_up) in kinds.items():
                with gate.conversation(name):
                    print(f"{name}, in a new conversation: {measure(call, warm_up)}")
            with gate.conversation("long"):
                for _ in range(LONG // 2):
                    get_order(next(numbers))
                    refund(next(numbers))
                for name, (call, warm_up) in kinds.items():
                    print(f"{name}, after {LONG:,} calls: {measure(call, warm_up)}")


if __name__ == "__main__":
    main()
