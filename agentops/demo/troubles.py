"""Makes the demo's services misbehave, to show how tasks recover."""

import os
from pathlib import Path
from typing import Literal

from agentops import Run, tool, workflow
from agentops.demo import suppliers

Service = Literal["bank", "reserve-bank", "mail", "weather"]
Trouble = Literal["none", "flaky", "down", "slow", "lossy"]


def home() -> Path:
    """Return the folder in which the demo's services keep their files."""
    return Path(os.environ["AGENTOPS_HOME"])


def current(service: Service, account: str = "") -> str:
    """Return the trouble that a service has, when it deals with this account."""
    # The morning's suppliers have their own, so that it and make_trouble leave each other alone.
    if account in suppliers.ACCOUNTS:
        return suppliers.TROUBLES.get((account, service), "none")
    file = home() / f"demo-trouble-{service}"
    return file.read_text() if file.exists() else "none"


def refuses(service: Service, attempt: int, account: str = "") -> bool:
    """Return whether the service refuses this attempt. A flaky one refuses the first two."""
    trouble = current(service, account)
    return trouble == "down" or (trouble == "flaky" and attempt < 3)


@tool(effect="idempotent", category="internal", summary="Set the trouble of {service}: {trouble}")
def set_trouble(service: Service, trouble: Trouble) -> None:
    (home() / f"demo-trouble-{service}").write_text(trouble)


@workflow(summary="Set the trouble of {service}: {trouble}")
def make_trouble(run: Run, service: Service = "bank", trouble: Trouble = "none") -> None:
    """Make the bank, reserve-bank, mail or weather flaky or down, or a bank slow or lossy.

    It leaves out the suppliers of the morning's invoices, from INV-2001 on.

    Args:
        service: Service
        trouble: Trouble
    """
    set_trouble(service, trouble)
