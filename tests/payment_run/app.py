"""The run's workflow, and a bank that pays whatever it is sent, however often."""

import csv
import io
import json
import os
import time
from collections import Counter
from pathlib import Path

from agentops import File, Money, NotDone, Run, current_step, tool, workflow


def at_home(name):
    return Path(os.environ["AGENTOPS_HOME"]) / name


def read_ledger(path):
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


@tool(amount="amount", timeout=10, settle=1, summary="Pay {amount} to {to}")
def transfer(to: str, amount: Money, reference: str, purpose: str) -> str:
    key = current_step().idempotency_key
    entry = {"to": to, "amount": str(amount.amount), "reference": reference, "key": key}
    with at_home("ledger.jsonl").open("a") as ledger:
        ledger.write(json.dumps(entry | {"worker": os.getpid()}) + "\n")
    # The money has gone, and its answer is held up for as long as this file is there.
    while at_home("hold").exists():
        time.sleep(0.05)
    return f"BACS-{key[:8]}"


@transfer.verify
def find_transfer() -> str:
    key = current_step().idempotency_key
    if not any(entry["key"] == key for entry in read_ledger(at_home("ledger.jsonl"))):
        raise NotDone
    return f"BACS-{key[:8]}"


@workflow(summary="Pay {payments}")
def payment_run(run: Run, payments: File) -> dict[str, int]:
    rows = csv.DictReader(io.StringIO(payments.read().decode("utf-8-sig")))
    lines = [
        {
            "to": row["supplier"],
            "amount": Money(row["amount_gbp"], "GBP"),
            "reference": row["document"],
            "purpose": row["purpose"],
        }
        for row in rows
    ]
    return dict(
        Counter(line.status for line in run.batch(transfer, lines, title="August payables"))
    )
