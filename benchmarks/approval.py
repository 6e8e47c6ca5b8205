"""From sending an approval to the start of its tool: python -m benchmarks.approval"""

import time
from statistics import quantiles

from benchmarks.stack import running
from tests.waiting import until

APPROVALS, WARM_UP = 200, 10


def delay(agent, reviewer):
    task = agent.submit("reviewed")
    request = reviewer.request_of(task)
    sent = time.time()
    reviewer.decide(request)
    started = until(lambda: agent.get(f"/tasks/{task}", wait=30)["result"])
    return 1000 * (started - sent)


def main():
    with running() as site:
        people = [site.add_user(role, role) for role in ("agent", "reviewer")]
        delays = [delay(*people) for _ in range(WARM_UP + APPROVALS)][WARM_UP:]
    median, p95 = (quantiles(delays, n=20)[n] for n in (9, 18))
    print(f"Approval to tool: median {median:.0f} ms, p95 {p95:.0f} ms, most {max(delays):.0f} ms")


if __name__ == "__main__":
    main()
