"""Two small banks. Like real ones, they commit by themselves and know nothing of AgentOps."""

import logging
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from decimal import Decimal

from agentops.demo import troubles

CURRENCY = "USD"
OPENING_CENTS = 250_000_00
SLOW_SECONDS = 4


class Declined(Exception):
    """The bank moved no money, and will not."""


class Busy(Exception):
    """The bank moved no money, but may later."""


class AnswerLost(ConnectionResetError):
    """The bank's answer to one of the morning's payments did not arrive."""


def _is_worth_logging(record: logging.LogRecord) -> bool:
    return not (record.exc_info and isinstance(record.exc_info[1], AnswerLost))


# A worker logs the traceback of a tool's error. The morning's errors are staged, and theirs would
# scroll the sign-ins off the terminal. The task's page and the trail still show them.
logging.getLogger("agentops.engine.tool_threads").addFilter(_is_worth_logging)


@dataclass(frozen=True)
class Transfer:
    """One line of a bank's ledger."""

    receipt: str
    payee: str
    amount: Decimal
    is_recalled: bool


@dataclass(frozen=True)
class Bank:
    name: troubles.Service
    receipt_prefix: str

    def balance(self) -> Decimal:
        with self._ledger() as ledger:
            return Decimal(_cents_left(ledger)).scaleb(-2)

    def transfers(self) -> list[Transfer]:
        """Return every payment that the bank has made, the oldest first."""
        with self._ledger() as ledger:
            rows = ledger.execute("SELECT id, payee, cents, is_recalled FROM transfers ORDER BY id")
            return [
                Transfer(self._receipt(number), payee, Decimal(cents).scaleb(-2), bool(is_recalled))
                for number, payee, cents, is_recalled in rows
            ]

    def send(self, to: str, amount: Decimal, currency: str, key: str, attempt: int) -> str:
        """Pay an account, and return the receipt.

        Sending twice pays twice. The key is only noted, so that `find` can look the payment up.
        """
        self._raise_if_busy(attempt, to)
        trouble = troubles.current(self.name, to)
        if trouble == "no route":
            raise Declined(f"the {self.name} has no route to the bank of {to}")
        cents = amount.scaleb(2)
        if currency != CURRENCY or cents <= 0 or cents != cents.to_integral_value():
            raise Declined(f"the bank sends only whole, positive cents in {CURRENCY}")
        with self._ledger() as ledger:
            if cents > _cents_left(ledger):
                raise Declined("the account does not hold that much")
            insert = "INSERT INTO transfers (payee, cents, key) VALUES (?, ?, ?)"
            ledger.execute(insert, (to, int(cents), key))
            (number,) = ledger.execute("SELECT last_insert_rowid()").fetchone()
        if trouble == "slow":
            time.sleep(SLOW_SECONDS)
        if trouble == "lossy at first" and attempt == 1:
            raise AnswerLost("the line dropped before the bank's answer")
        if trouble == "lossy":
            raise ConnectionResetError("the line dropped before the bank's answer")
        return self._receipt(number)

    def find(self, key: str) -> str | None:
        """Return the receipt of the payment that was sent under this key, if there is one."""
        with self._ledger() as ledger:
            row = ledger.execute("SELECT id FROM transfers WHERE key = ?", (key,)).fetchone()
        return self._receipt(row[0]) if row else None

    def recall(self, receipt: str, attempt: int) -> None:
        """Take a payment back."""
        number = int(receipt.removeprefix(f"{self.receipt_prefix}-"))
        payee = next((each.payee for each in self.transfers() if each.receipt == receipt), "")
        self._raise_if_busy(attempt, payee)
        if troubles.current(self.name, payee) == "refuses the first recall":
            self._refuse_first_recall(number, payee)
        with self._ledger() as ledger:
            ledger.execute("UPDATE transfers SET is_recalled = 1 WHERE id = ?", (number,))

    def _receipt(self, number: int) -> str:
        return f"{self.receipt_prefix}-{number:05d}"

    def _refuse_first_recall(self, number: int, payee: str) -> None:
        # The bank has to remember this, because an operator's retry counts its attempts afresh.
        with self._ledger() as ledger:
            ledger.execute("CREATE TABLE IF NOT EXISTS asked_back (id INTEGER PRIMARY KEY)")
            noted = ledger.execute("INSERT OR IGNORE INTO asked_back VALUES (?)", (number,))
            is_first = noted.rowcount == 1
        if is_first:
            raise Declined(f"the bank of {payee} has not yet agreed to the recall, so ask again")

    def _raise_if_busy(self, attempt: int, payee: str) -> None:
        if troubles.refuses(self.name, attempt, payee):
            raise Busy(f"the {self.name} is not taking requests")

    @contextmanager
    def _ledger(self) -> Iterator[sqlite3.Connection]:
        """Open the bank's own database, in a transaction that shuts out other writers."""
        path = troubles.home() / f"demo-{self.name}.sqlite3"
        with closing(sqlite3.connect(path, timeout=20)) as ledger, ledger:
            ledger.execute("BEGIN IMMEDIATE")
            ledger.execute(
                "CREATE TABLE IF NOT EXISTS transfers "
                "(id INTEGER PRIMARY KEY, payee, cents, key, is_recalled DEFAULT 0)"
            )
            yield ledger


def _cents_left(ledger: sqlite3.Connection) -> int:
    spent = ledger.execute("SELECT coalesce(sum(cents), 0) FROM transfers WHERE NOT is_recalled")
    return OPENING_CENTS - int(spent.fetchone()[0])


main = Bank("bank", "TR")
reserve = Bank("reserve-bank", "RS")
