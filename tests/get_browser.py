"""Finds a browser for the tests, installing one if there is none."""

import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

from tests import debian

# The headless shell builds no window around each page, which halves the cost of one.
NAMES = ("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome")


def on_path():
    return next(filter(None, map(shutil.which, NAMES)), None)


def playwrights_own():
    with sync_playwright() as playwright:
        path = playwright.chromium.executable_path
    return path if Path(path).exists() else None


def from_debian():
    debian.install("chromium-headless-shell", "fonts-dejavu-core")
    return on_path()


def from_playwright():
    subprocess.run([sys.executable, "-m", "playwright", "install", "chromium"])
    return playwrights_own()


def executable():
    if found := on_path() or playwrights_own() or from_debian() or from_playwright():
        return found
    raise RuntimeError("No browser could be installed. Put `chromium` on PATH and try again.")


@contextmanager
def launched():
    path = executable()
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


if __name__ == "__main__":
    print(f"Browser: {executable()}")
