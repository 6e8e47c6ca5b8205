"""Made-up events in the shapes that the engine writes: ten for each reviewed payment.

One payment in fifty is recalled, and its undoing takes the place of the task's read.
"""

from datetime import UTC, datetime, timedelta
from random import Random
from uuid import UUID

START, SECONDS_APART = datetime.now(UTC) - timedelta(days=350), 30
EVENTS_IN_A_STORY = 10
RECALLED_EVERY = 50
COMMENTS = ["Matches the order", "Checked with the supplier", "Überweisung geprüft", "同意退款", ""]
REVIEWERS = [f"reviewer-{n}" for n in range(12)]


class Story:
    def __init__(self, number):
        dice = self.dice = Random(number)
        self.at = START + timedelta(seconds=number * EVENTS_IN_A_STORY * SECONDS_APART)
        self.task = UUID(int=dice.getrandbits(128), version=4)
        self.key = self.hex(32)
        self.booking = "".join(dice.choices("ABCDEFGHJKLMNPQRSTUVWXYZ0123456789", k=6))
        self.invoice = f"INV-{dice.randint(10, 99)}-{number:06d}"
        self.chinese = "".join(chr(dice.randint(0x4E00, 0x5600)) for _ in range(2))
        self.reviewer = dice.choice(REVIEWERS)
        self.amount = dice.randint(100, 2_000_000) / 100
        self.is_recalled = number % RECALLED_EVERY == 0

    def hex(self, digits):
        return f"{self.dice.getrandbits(4 * digits):0{digits}x}"

    def events(self):
        """The action, actor, tool and body of each."""
        dice, booking = self.dice, {"booking": self.booking}
        payee = f"supplier-{dice.randint(1, 5000)}"
        amount = {"amount": f"{self.amount:.2f}", "currency": "USD"}
        address = f"上海市{self.chinese}路{dice.randint(1, 900)}号"
        found = booking | {"payee": payee, "total": amount, "contact": f"billing@{payee}.example"}
        read = {"step": 1, "type": "tool", "input": booking, "effect": "read", "attempt": 1}
        read["idempotency_key"] = self.hex(32)
        arguments = {"to": payee, "amount": amount, "invoice": self.invoice, "address": address}
        call = {"step": 2, "type": "tool", "input": arguments | booking, "effect": "once"}
        call |= {"amount": amount, "summary": f"Pay {self.amount:,.2f} USD to {payee}"}
        call |= {"makers": ["billing-bot"]}
        claim = f"The refund for {self.booking} is within the terms."
        gate = {"gate": "review", "rules": ["category external_action"], "policy_version": 3}
        gate["reasoning"] = claim
        asked = call | gate | {"approval": str(UUID(self.hex(32))), "digest": self.hex(64)}
        asked["kind"] = "call"
        shown = {"place": "page", "reasons": ["It acts on an outside system."], "claim": claim}
        decision = {"decision": "approve", "comment": dice.choice(COMMENTS), "shown": shown}
        paying = call | {"idempotency_key": self.key, "attempt": 1, "approved_by": [self.reviewer]}
        receipt = f"TR-{dice.randint(0, 10**8):08d}"
        undo = {"step": 3, "type": "undo", "input": {"receipt": receipt}, "effect": "idempotent"}
        undo |= {"amount": amount, "idempotency_key": self.hex(32), "undoes": self.key}

        reading = [
            ("attempt.started", "system", "find_booking", read),
            ("attempt.succeeded", "system", "find_booking", read | {"output": found}),
        ]
        undoing = [
            ("attempt.started", "system", "transfer.undo", undo),
            ("attempt.succeeded", "system", "transfer.undo", undo | {"output": None}),
        ]
        ending = "task.rolled_back" if self.is_recalled else "task.completed"
        return [
            ("task.submitted", "billing-bot", "", {"input": booking, "tallied": True}),
            ("task.started", "system", "", {}),
            *([] if self.is_recalled else reading),
            ("approval.requested", "system", "transfer", asked),
            ("task.waiting", "system", "", {"waiting_for": "approval"}),
            ("approval.approved", self.reviewer, "transfer", asked | decision),
            ("attempt.started", "system", "transfer", paying | gate),
            ("attempt.succeeded", "system", "transfer", paying | {"output": receipt}),
            *(undoing if self.is_recalled else []),
            (ending, "system", "", {"result": receipt, "degraded": []}),
        ]
