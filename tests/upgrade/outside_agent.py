"""An outside agent. It always runs on the release's client: `outside_agent.py WAIT LABEL...`."""

import json
import sys
from decimal import Decimal
from pathlib import Path

from agentops_gate import Gate, Undecided

wait, *labels = sys.argv[1:]
gate = Gate(wait=float(wait))


@gate.tool(key="refund-{label}")
def refund(label: str, amount: Decimal) -> str:
    with Path("ledger").open("a") as ledger:
        ledger.write(json.dumps([label, str(amount)]) + "\n")
    return f"refunded {label}"


for label in labels:
    try:
        with gate.conversation("ticket-7"):
            print(refund(label, Decimal("45.00" if "large" in label else "5.00")))
    except Undecided:
        print(f"undecided {label}")
