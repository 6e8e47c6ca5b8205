import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path
from random import Random

import psycopg

from agentops.stack.options import integer_between
from tests.chaos import checking, faults, orders, paths, processes
from tests.chaos.people import People, patiently
from tests.chaos.proxy import Proxy
from tests.installation import Installation
from tests.waiting import until

# What the checker has to find when a guard is taken out.
EXPECTED = {"gate": {"unapproved", "over a limit"}, "fence": {"doubled"}}
FENCE = " AND fence = given.fence AND lease_expires_at IS NOT NULL"
SECONDS_TO_FINISH = 300
BREACHES_SHOWN = 10


def settings(bank, release, without):
    path = [str(release.folder), *filter(None, [os.environ.get("PYTHONPATH")])]
    return {
        "AGENTOPS_APPS": "tests.chaos.app",
        "AGENTOPS_LEASE_SECONDS": str(faults.LEASE_SECONDS),
        "AGENTOPS_LOG_LEVEL": "CRITICAL",
        "CHAOS_BANK": bank,
        "CHAOS_BREAK": without or "",
        "PYTHONPATH": os.pathsep.join(path),
    }


def take_the_fence_out(site):
    with psycopg.connect(site.home.embedded_database_url()) as database:
        for name in ("agentops_admit", "agentops_record"):
            ((source,),) = database.execute("SELECT pg_get_functiondef(%s::regproc)", [name])
            assert FENCE in source
            database.execute(source.replace(FENCE, ""))


def finish(site, people, seconds):
    """Attend to the tasks until none is open. What is still open then is for the checker."""

    def is_over():
        people.attend()
        time.sleep(0.5)
        with suppress(psycopg.OperationalError):
            is_open = site.sql("SELECT FROM tasks_task WHERE finished_at IS NULL LIMIT 1")
            return not (is_open or people.to_rerun)

    with suppress(AssertionError):
        until(is_over, seconds)


def judge(site, people, ledger):
    """Return the figures of a run that has ended, its breaches and its paths."""
    drawn, records = people.orders, people.records
    states, errors = people.outcomes()
    made = [json.loads(line) for line in ledger.read_text().split("\n")[:-1]]
    found = list(checking.breaches(drawn, states, made, records))
    # Not through `site`, whose commands have too little time for a long trail.
    argv = [site.program, "audit", "verify"]
    verified = subprocess.run(argv, env=site.env, cwd=site.cwd, capture_output=True, text=True)
    found += [("the trail", verified.stdout + verified.stderr)] * bool(verified.returncode)
    takeovers = patiently(lambda: people.staff.every("/audit", action="task.taken_over"))
    # An error is like "pay: Denied: …".
    causes = (error.split(": ")[:2][-1] for error in errors.values() if error)
    figures = {
        "replies dropped after their commit": sum(entry["dropped"] for entry in made),
        "refused as too late": len(ledger.with_name("late").read_text().split()),
        "given up without need": len(checking.given_up(drawn, states, made, records)),
        "orders": dict(Counter(states.values())),
        "why their tasks did not complete": dict(Counter(causes)),
        "requests": dict(site.sql("SELECT kind, count(*) FROM approvals_approval GROUP BY 1")),
        "takeovers": len(takeovers),
        "ledger": dict(Counter(entry["op"] for entry in made)),
        "trail": verified.stdout.partition(".")[0],
    }
    return figures, found, paths.count(drawn, made, records)


def run(order_count, fault_count, seed, without):
    """Make the run, and return what `judge` does."""
    dice = Random(seed)
    chosen = faults.draw(fault_count, dice)
    if without == "fence":
        chosen = ["freeze_a_worker"] * fault_count
    drawn, rounds = orders.draw(order_count, chosen, seed)
    with ExitStack() as started:
        directory = Path(started.enter_context(tempfile.TemporaryDirectory()))
        ledger, release = directory / "ledger.jsonl", faults.Release(directory / "code")
        bank = started.enter_context(processes.bank(ledger, seed))
        site = started.enter_context(Installation(directory, **settings(bank, release, without)))
        proxy = started.enter_context(Proxy(site.up().home.port("postgres")))
        started.enter_context(processes.remote_worker(site, proxy))
        started.enter_context(processes.host(site))
        site.command("policy", "apply", "-", stdin=orders.policy(order_count))
        if without == "fence":
            take_the_fence_out(site)
        people = People(site, drawn, bank)
        trouble = faults.Faults(site, people, proxy, release, dice)
        trouble.wait_for_worker(processes.REMOTE_WORKER)
        for fault, tasks in zip(chosen, rounds, strict=True):
            trouble.make(fault, tasks)
            people.attend()
        # Without a guard, some tasks may never end.
        finish(site, people, 15 if without else SECONDS_TO_FINISH)
        figures, found, taken = judge(site, people, ledger)
    done = {"seed": seed, "faults": dict(Counter(chosen)), "deploys": dict(trouble.deploys)}
    done["longest stop of the workers for a deploy"] = f"{trouble.longest_stop:.1f} s"
    return done | figures, found, taken


def main(options):
    started, without = time.monotonic(), options.without
    figures, found, taken = run(options.tasks, options.faults, options.seed, without)
    figures |= {name: path.times_taken for name, path in taken.items()}
    figures["breaches"] = dict(Counter(promise for promise, _ in found))
    figures["time"] = f"{time.monotonic() - started:.0f} s"
    for name, value in [*figures.items(), *found[: 0 if without else BREACHES_SHOWN]]:
        print(f"{name}: {value}")
    if without:
        if not EXPECTED[without] <= figures["breaches"].keys():
            sys.exit(f"The checker did not notice that the {without} was out.")
    elif found:
        sys.exit("A promise was broken.")
    elif missed := [name for name, path in taken.items() if path.is_missed]:
        sys.exit(f"The run should have had some of these, and had none: {'; '.join(missed)}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m tests.chaos")
    count = integer_between(1, 1_000_000)
    parser.add_argument("--tasks", type=count, default=2000, help="how many orders")
    parser.add_argument("--faults", type=count, default=100)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--without", choices=EXPECTED, help="break this, and expect to be told")
    main(parser.parse_args())
