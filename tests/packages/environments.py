"""Virtual environments outside the checkout, which note any use of it."""

import os
import subprocess
import sys
from pathlib import Path

from tests.installation import PROJECT, Installation

# pip would take minutes for each environment.
INSTALL = (sys.executable, "-m", "uv", "pip", "install")
# In every process of the environment. Opening covers modules, templates and static files alike.
WATCH = """
import sys

def watch(event, arguments):
    if event == "open" and str(arguments[0]).startswith({checkout!r}):
        with open({log!r}, "a") as log:
            print(arguments[0], file=log)

sys.addaudithook(watch)
"""
# These would lead a process back to the checkout, or to the suite's own servers.
NOT_INHERITED = ("PYTHONPATH", "VIRTUAL_ENV", "DJANGO_SETTINGS_MODULE", "AGENTOPS_HOME", "PYTEST_")
# uv compiles nothing here, so a module has to be cached when it is first imported.
NOT_INHERITED += ("PYTHONDONTWRITEBYTECODE",)


def outside(variables):
    return {name: value for name, value in variables.items() if not name.startswith(NOT_INHERITED)}


def run(*argv, cwd, **variables):
    env = outside(os.environ) | variables
    done = subprocess.run(argv, cwd=cwd, env=env, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()


class Environment:
    def __init__(self, folder, requirements):
        assert not folder.is_relative_to(PROJECT), "Set TMPDIR to a folder outside the checkout."
        self.bin, self._log = folder / "bin", folder / "opened"
        self.python = self.bin / "python"
        run(sys.executable, "-m", "venv", "--without-pip", folder, cwd=folder)
        run(*INSTALL, "--python", self.python, *requirements, cwd=folder)
        packages = next(folder.glob("lib/python*/site-packages"))
        watch = WATCH.format(checkout=f"{PROJECT}{os.sep}", log=str(self._log))
        (packages / "watch_the_checkout.py").write_text(watch)
        (packages / "watch_the_checkout.pth").write_text("import watch_the_checkout\n")
        run(self.python, "-c", f"open({__file__!r})", cwd=folder)
        assert self.opened_in_the_checkout() == [__file__]
        self._log.unlink()

    def opened_in_the_checkout(self):
        return self._log.read_text().splitlines() if self._log.exists() else []

    def installation(self, directory, *, cwd, **variables):
        Path(directory).mkdir(exist_ok=True)
        site = Installation(directory, cwd=cwd, **variables)
        site.program = str(self.bin / "agentops")
        site.env = outside(site.env) | {"AGENTOPS_HOME": str(site.home.path)}
        return site
