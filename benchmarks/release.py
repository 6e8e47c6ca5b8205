"""The released commit as a side of a comparison, with an installation of its own."""

import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager

from benchmarks.stack import frozen_between_turns
from tests.installation import PROJECT
from tests.upgrade import RELEASE

# It runs in the release's checkout, so these are that version's modules.
MEASURE_FOR_EACH_LINE = """
import sys
import agentops
from benchmarks.stack import attach, running, step_rate

assert agentops.__file__.startswith(sys.argv[1]), agentops.__file__
with running(*sys.argv[2:]) as site:
    attach(site.env)
    print(site.supervisor.pid, flush=True)
    for _ in sys.stdin:
        print(step_rate(), flush=True)
"""


@contextmanager
def running(*flags):
    """Gives a function that returns its step rate. Idle, it would use a tenth of a core."""
    with tempfile.TemporaryDirectory() as checkout:
        archive = subprocess.check_output(["git", "archive", RELEASE], cwd=PROJECT)
        subprocess.run(["tar", "-x", "-C", checkout], input=archive, check=True)
        argv = [sys.executable, "-c", MEASURE_FOR_EACH_LINE, checkout, *flags]
        environment = os.environ | {"PYTHONPATH": checkout}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(argv, cwd=checkout, env=environment, **pipes) as driver:
            supervisor_pid = int(driver.stdout.readline())

            def measure():
                print(file=driver.stdin, flush=True)
                return float(driver.stdout.readline())

            try:
                with frozen_between_turns(supervisor_pid, measure) as take_turn:
                    yield take_turn
            finally:
                driver.communicate()
