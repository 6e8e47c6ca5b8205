"""Makes the demo's services misbehave, to show how tasks recover."""

import os
from pathlib import Path
from typing import Literal

from agentops import Run, tool, workflow

Service = Literal["bank", "reserve-bank", "mail", "weather"]
Trouble = Literal["none", "flaky", "down", "slow", "lossy"]


def home() -> Path:
    """Return the folder in which the demo's services keep their files."""
    return Path(os.environ["AGENTOPS_HOME"])


def current(service: Service) -> str:
    """Return the trouble that is set for a service."""
    file = home() / f"demo-trouble-{service}"
    return file.read_text() if file.exists() else "none"


def refuses(service: Service, attempt: int) -> bool:
    """Return whether the service refuses this attempt. A flaky one refuses the first two."""
    trouble = current(service)
    return trouble == "down" or (trouble == "flaky" and attempt < 3)


@tool(effect="idempotent", category="internal", summary="Set the trouble of {service}: {trouble}")
def set_trouble(service: Service, trouble: Trouble) -> None:
    (home() / f"demo-trouble-{service}").write_text(trouble)


@workflow(summary="Set the trouble of {service}: {trouble}")
def make_trouble(run: Run, service: Service = "bank", trouble: Trouble = "none") -> None:
    """Make the bank, reserve-bank, mail or weather flaky or down, or a bank slow or lossy.

    Args:
        service: Service
        trouble: Trouble
    """
    set_trouble(service, trouble)
