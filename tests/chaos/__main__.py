import argparse
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import contextmanager, suppress
from pathlib import Path
from random import Random

import psycopg

from tests.chaos import checking, orders
from tests.chaos.faults import LEASE_SECONDS, Faults
from tests.chaos.people import People, entries, patiently
from tests.installation import PROJECT, Installation
from tests.ports import free_port
from tests.waiting import until

# What the checker has to find when a guard is taken out.
EXPECTED = {"gate": {"unapproved", "over a limit"}, "fence": {"doubled"}}
FENCE = " AND fence = given.fence AND lease_expires_at IS NOT NULL"
SECONDS_TO_FINISH = 300
BREACHES_SHOWN = 10


@contextmanager
def bank(ledger, seed):
    ledger.touch()
    ledger.with_name("late").touch()
    port = free_port()
    argv = [sys.executable, "-m", "tests.chaos.bank", str(port), str(ledger), str(seed)]
    with subprocess.Popen(argv, cwd=PROJECT) as process:
        try:
            yield f"http://127.0.0.1:{port}/"
        finally:
            process.kill()


def take_the_fence_out(site):
    with psycopg.connect(site.home.embedded_database_url()) as database:
        for name in ("agentops_admit", "agentops_record"):
            ((source,),) = database.execute("SELECT pg_get_functiondef(%s::regproc)", [name])
            assert FENCE in source
            database.execute(source.replace(FENCE, ""))


def work(site, people, drawn, faults, seconds_to_finish):
    """Each fault comes right after a batch, while that is under way."""
    for place, fault in enumerate(faults):
        for order in drawn[place :: len(faults)]:
            people.submit(order)
        fault()
        people.attend()

    def is_over():
        people.attend()
        time.sleep(0.5)
        with suppress(psycopg.OperationalError):
            return not site.sql("SELECT FROM tasks_task WHERE finished_at IS NULL LIMIT 1")

    # What is still open then is for the checker to report.
    with suppress(AssertionError):
        until(is_over, seconds_to_finish)


def main(tasks, faults, seed, without):
    drawn, started = orders.draw(tasks, seed), time.monotonic()
    settings = {"AGENTOPS_APPS": "tests.chaos.app", "AGENTOPS_LEASE_SECONDS": str(LEASE_SECONDS)}
    settings |= {"AGENTOPS_LOG_LEVEL": "CRITICAL", "CHAOS_BREAK": without or ""}
    with (
        tempfile.TemporaryDirectory() as directory,
        bank(ledger := Path(directory) / "ledger.jsonl", seed) as address,
        Installation(directory, CHAOS_BANK=address, **settings) as site,
    ):
        site.up("--workers", "2").command("policy", "apply", "-", stdin=orders.policy(tasks))
        people = People(site, ledger)
        trouble = Faults(site, people.staff, Random(seed))
        chosen = trouble.draw(faults)
        if without == "fence":
            take_the_fence_out(site)
            chosen = [trouble.freeze_a_worker] * faults
        # Without a guard, some tasks may never end.
        work(site, people, drawn, chosen, 15 if without else SECONDS_TO_FINISH)
        told = patiently(lambda: people.client.every("/tasks"))
        states = {people.orders[task["id"]].number: task["state"] for task in told}
        made = entries(ledger)
        found = list(checking.breaches(drawn, states, made, people.approved_at, trouble.halts))
        verified = site.attempt("audit", "verify")
        found += [("the trail", verified.stdout)] * bool(verified.returncode)
        figures = {
            "seed": seed,
            "faults": dict(Counter(fault.__name__ for fault in chosen)),
            "replies dropped after their commit": sum(entry["dropped"] for entry in made),
            "refused as too late": len(ledger.with_name("late").read_text().split()),
            "given up without need": len(checking.given_up(drawn, states, made)),
            "tasks": dict(Counter(states.values())),
            "why they did not complete": dict(
                Counter(t["error"].split(": ")[1] for t in told if t["error"])
            ),
            "requests": dict(site.sql("SELECT kind, count(*) FROM approvals_approval GROUP BY 1")),
            "takeovers": len(people.staff.every("/audit", action="task.taken_over")),
            "ledger": dict(Counter(entry["op"] for entry in made)),
            "trail": verified.stdout.partition(".")[0],
            "breaches": dict(Counter(promise for promise, _ in found)),
            "time": f"{time.monotonic() - started:.0f} s",
        }
    for name, value in [*figures.items(), *found[: 0 if without else BREACHES_SHOWN]]:
        print(f"{name}: {value}")
    if without and not EXPECTED[without] <= figures["breaches"].keys():
        sys.exit(f"The checker did not notice that the {without} was out.")
    if found and not without:
        sys.exit("A promise was broken.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m tests.chaos")
    parser.add_argument("--tasks", type=int, default=2000)
    parser.add_argument("--faults", type=int, default=100)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--without", choices=EXPECTED, help="break this, and expect to be told")
    main(**vars(parser.parse_args()))
