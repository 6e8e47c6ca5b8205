"""The released commit as a side of a comparison, with an installation of its own."""

import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager

import psutil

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
    """Gives a function that returns its step rate. Between turns it is frozen, as it idles hot."""
    with tempfile.TemporaryDirectory() as checkout:
        archive = subprocess.check_output(["git", "archive", RELEASE], cwd=PROJECT)
        subprocess.run(["tar", "-x", "-C", checkout], input=archive, check=True)
        argv = [sys.executable, "-c", MEASURE_FOR_EACH_LINE, checkout, *flags]
        environment = os.environ | {"PYTHONPATH": checkout}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(argv, cwd=checkout, env=environment, **pipes) as driver:
            parts = psutil.Process(int(driver.stdout.readline())).children()

            def signal_all(how):
                for part in parts:
                    how(part)

            def measure():
                signal_all(psutil.Process.resume)
                print(file=driver.stdin, flush=True)
                rate = float(driver.stdout.readline())
                signal_all(psutil.Process.suspend)
                return rate

            try:
                yield measure
            finally:
                signal_all(psutil.Process.resume)
                driver.communicate()
