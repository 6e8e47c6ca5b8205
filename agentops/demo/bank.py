"""A small bank. Like a real one, it commits by itself and knows nothing of AgentOps."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from decimal import Decimal
from pathlib import Path

CURRENCY = "USD"
OPENING_CENTS = 250_000_00


class Declined(Exception):
    """The bank moved no money."""


def balance() -> Decimal:
    with _ledger() as ledger:
        return Decimal(_cents_left(ledger)).scaleb(-2)


def send(to: str, amount: Decimal, currency: str, reference: str) -> str:
    """Returns a receipt. Sending twice pays twice: the reference is only noted."""
    cents = amount.scaleb(2)
    if currency != CURRENCY or cents <= 0 or cents != cents.to_integral_value():
        raise Declined(f"the bank sends only whole, positive cents in {CURRENCY}")
    with _ledger() as ledger:
        if cents > _cents_left(ledger):
            raise Declined("the account does not hold that much")
        row = ledger.execute(
            "INSERT INTO transfers (payee, cents, reference) VALUES (?, ?, ?)",
            (to, int(cents), reference),
        )
        return f"TR-{row.lastrowid:05d}"


def _cents_left(ledger: sqlite3.Connection) -> int:
    (spent,) = ledger.execute("SELECT coalesce(sum(cents), 0) FROM transfers").fetchone()
    return OPENING_CENTS - int(spent)


@contextmanager
def _ledger() -> Iterator[sqlite3.Connection]:
    path = Path(os.environ["AGENTOPS_HOME"]) / "demo-bank.sqlite3"
    with closing(sqlite3.connect(path, timeout=20)) as ledger, ledger:
        ledger.execute("BEGIN IMMEDIATE")
        ledger.execute(
            "CREATE TABLE IF NOT EXISTS transfers (id INTEGER PRIMARY KEY, payee, cents, reference)"
        )
        yield ledger
