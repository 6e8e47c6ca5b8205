"""Tries each bound at its limit and just past it, under a cap on memory and time. Linux only.

1. Cap this process's memory. The installation, its servers and the hooks inherit the cap.
2. Show that the cap bites: a tool that asks for that much memory fails.
3. Try each of the `CASES`.
4. Verify the trail, which by then has the largest events.
5. Check that no process has died or run out of memory, and print what each has used.
"""

import argparse
import os
import re
import resource
import sys
import tempfile
import time
from pathlib import Path

from agentops.stack.supervisor import find_running
from tests.bounds.cases import CASES, MIB, Cut
from tests.bounds.users import Refused, Users
from tests.collector import Collector
from tests.installation import Installation
from tests.provider import Provider, Say

TABLES = [
    "tasks_task",
    "tasks_step",
    "approvals_approval",
    "approvals_decision",
    "audit_filecontent",
    "files_supply",
    "accounts_delegation",
]
PROCESSES = ["up", "web", "clock", "worker-1", "postgres", "valkey"]
# What Python and PostgreSQL log when memory runs out, or when a process of theirs dies.
SIGNS_OF_TROUBLE = re.compile(
    "MemoryError|out of memory|can't start new thread|terminated by signal|restarting in"
)


class Failed(Exception):
    pass


def count_rows(site):
    return {table: site.sql(f"SELECT count(*) FROM {table}")[0][0] for table in TABLES}


def try_refusal(users, case):
    """Return the seconds that the refusal took. Raises Failed, or Refused at the limit."""
    before, started = count_rows(users.site), time.monotonic()
    try:
        case.send(users, case.limit + case.past)
    except Refused as refusal:
        words, seconds = str(refusal), time.monotonic() - started
    else:
        raise Failed("it was accepted past the limit")
    after = count_rows(users.site)
    stored = {name: after[name] - before[name] for name in TABLES if after[name] != before[name]}
    if stored != case.stores:
        raise Failed(f"the refusal stored {stored}")
    if case.tries_limit:
        case.send(users, case.limit)
    if not re.search(case.says, words, re.DOTALL):
        raise Failed(f"the refusal does not match {case.says!r}: {words}")
    return seconds


def try_cut(users, case):
    """Return the seconds that the input past the limit took. Raises Failed or Refused."""
    if (outcome := case.send(users, case.limit)) != case.at_limit:
        raise Failed(f"at the limit, expected {case.at_limit!r}; got {outcome!r}")
    started = time.monotonic()
    if (outcome := case.send(users, case.limit + 1)) != case.past_limit:
        raise Failed(f"past the limit, expected {case.past_limit!r}; got {outcome!r}")
    return time.monotonic() - started


def try_cases(users, cases, max_seconds):
    """Return the problems, and the seconds of each refusal."""
    problems, refusals = [], {}
    for case in cases:
        try:
            if isinstance(case, Cut):
                seconds = try_cut(users, case)
            else:
                seconds = refusals[case.name] = try_refusal(users, case)
            if seconds > max_seconds:
                raise Failed(f"it took {seconds:.1f} s")
            verdict = f"{seconds:.2f} s"
        except Exception as error:  # The other cases still say something.
            problems.append(f"{case.name} has failed")
            verdict = f"FAILED\n  {type(error).__name__}: {str(error)[:600]}"
        print(f"{case.name:<50} {case.limit:>12,} {verdict:>9}", flush=True)
    return problems, refusals


def cap_bites(users, cap):
    try:
        users.start("allocating", {"size": cap})
    except Refused as refusal:
        return "MemoryError" in str(refusal)
    return False


def has_cap(process, cap):
    return re.search(rf"Max data size +{cap} ", Path(f"/proc/{process.pid}/limits").read_text())


def peak_mib(process):
    """Return the most memory that the process has had resident."""
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+) kB", status)[1]) // 1024


def check(users, options):
    """Try the cases, print the figures, and return the problems."""
    site, cap = users.site, options.memory * MIB
    processes = {name: site.process(name) for name in PROCESSES}
    problems = [f"{name} has no cap" for name, each in processes.items() if not has_cap(each, cap)]
    if not cap_bites(users, cap):
        problems.append(f"a tool could allocate {options.memory} MiB")

    cases = [case for case in CASES if options.only.lower() in case.name.lower()]
    failures, refusals = try_cases(users, cases, options.seconds)
    problems += failures
    if (verifying := site.attempt("audit", "verify")).returncode:
        problems.append(f"the trail does not verify: {verifying.stderr[-600:]}")

    for log in [site.log, *site.home.path.rglob("*.log")]:
        lines = log.read_text().splitlines()
        problems += [f"{log.name}: {line}" for line in lines if SIGNS_OF_TROUBLE.search(line)]
    living = {
        name: each for name, each in processes.items() if find_running(site.home, name) == [each]
    }
    problems += [f"{name} has died" for name in processes if name not in living]
    peaks = (f"{name} {peak_mib(process)}" for name, process in living.items())
    print(f"cases: {len(cases)}, under caps of {options.memory} MiB and {options.seconds} s")
    if slowest := max(refusals, key=refusals.get, default=None):
        print(f"slowest refusal: {refusals[slowest]:.2f} s ({slowest})")
    print("peak resident memory in MiB:", ", ".join(peaks))
    return problems


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.bounds")
    parser.add_argument("--memory", type=int, default=512, help="the cap on each process, in MiB")
    parser.add_argument("--seconds", type=int, default=60, help="the cap on input past a limit")
    parser.add_argument("--only", default="", help="try the cases that have this in their names")
    options = parser.parse_args()
    started = time.monotonic()
    # Unlike RLIMIT_AS, it leaves out libraries, shared memory and addresses that are only reserved.
    resource.setrlimit(resource.RLIMIT_DATA, (options.memory * MIB,) * 2)
    # It does count each thread's whole stack. At the usual 8 MiB, the clock's would fill the cap.
    resource.setrlimit(resource.RLIMIT_STACK, (2 * MIB,) * 2)
    # One case opens a thousand connections.
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    os.environ["NO_PROXY"] = os.environ["no_proxy"] = "*"
    with (
        tempfile.TemporaryDirectory() as directory,
        Provider(lambda heard: Say("Done.")) as provider,
        Collector() as collector,
        Installation(
            directory,
            AGENTOPS_APPS="tests.bounds.app",
            AGENTOPS_LOG_LEVEL="ERROR",
            OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT="true",
            **provider.environment | collector.environment,
        ) as site,
        Users(site.up(), collector) as users,
    ):
        problems = check(users, options)
    print(f"seconds: {time.monotonic() - started:.0f}")
    print("problems:", *problems or ["none"], sep="\n  ")
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
