import argparse
import os
import sys
import tempfile
import time
from collections import Counter
from contextlib import chdir
from pathlib import Path
from random import Random

import schemathesis
from schemathesis.cli import schemathesis as command

from tests.fuzz.steering import Steering
from tests.installation import Installation

CONFIG = Path(__file__).with_name("schemathesis.toml")
ROLES = ["agent", "reviewer", "operator", "auditor", "admin"]
CHECKS = [
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_headers_conformance",
    "response_schema_conformance",
]


def fuzz(site, options):
    """Returns whether schemathesis is content, the routes, and the count of each one's statuses."""
    user, colleague = (
        site.add_user(name, *ROLES, group=["finance", "operations"]) for name in ("fuzz", "peer")
    )
    steering, answers = Steering(user, colleague, Random(options.seed)), Counter()
    give_up_at = time.monotonic() + options.seconds

    @schemathesis.hook
    def before_call(context, case, kwargs):
        if time.monotonic() > give_up_at:
            print(f"Stopped, because {options.seconds} s are over.")
            raise KeyboardInterrupt
        steering.steer(case)

    @schemathesis.hook
    def after_call(context, case, response):
        answers[case.operation.label, response.status_code] += 1
        steering.tidy(case, response)

    arguments = {
        "header": f"Authorization: Bearer {user.token}",
        "checks": ",".join(CHECKS),
        "phases": options.phases,
        "seed": options.seed,
        "max-examples": options.examples,
        "request-timeout": 30,
        "generation-database": "none",
        "suppress-health-check": "all",
        "warnings": "off",
    }
    # The steering changes what the server holds, so a smaller request would not be a replay.
    flags = ["--no-shrink", "--continue-on-failure"]
    flags += [f"--{name}={value}" for name, value in arguments.items()]
    try:
        command([f"--config-file={CONFIG}", "run", f"{site.url}/api/v1/openapi.json", *flags])
    except SystemExit as end:
        is_content = not end.code
    paths = user.get("/openapi.json")["paths"]
    routes = {f"{method.upper()} {path}" for path in paths for method in paths[path]}
    return is_content and time.monotonic() <= give_up_at, routes, answers


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--examples", type=int, default=12, help="for each route")
    parser.add_argument("--seconds", type=int, default=600, help="a run that takes longer fails")
    parser.add_argument("--phases", default="fuzzing", help="or coverage,fuzzing")
    options = parser.parse_args()
    print(f"seed: {options.seed}", flush=True)
    os.environ["NO_PROXY"] = os.environ["no_proxy"] = "*"
    with (
        tempfile.TemporaryDirectory() as directory,
        Installation(directory, AGENTOPS_LOG_LEVEL="ERROR", AGENTOPS_APPS="tests.fuzz.app") as site,
        # Schemathesis leaves its caches where it runs.
        chdir(directory),
    ):
        site.up("--demo", "--no-morning")
        started = time.monotonic()
        is_content, routes, answers = fuzz(site, options)
        seconds = time.monotonic() - started

    statuses = Counter()
    for (_, status), count in answers.items():
        statuses[status] += count
    failed = sorted({route for route, status in answers if status >= 500})
    unreached = sorted(routes - {route for route, status in answers if status < 300})
    print(f"seed: {options.seed}")
    print(f"requests: {answers.total():,} to {len(routes)} routes, in {seconds:.0f} s")
    print("statuses:", ", ".join(f"{n:,} of {status}" for status, n in sorted(statuses.items())))
    print("routes that answered 5xx:", ", ".join(failed) or "none")
    print("routes that never succeeded:", ", ".join(unreached) or "none")
    return 0 if is_content and not failed and not unreached else 1


if __name__ == "__main__":
    sys.exit(main())
