"""Made-up events in the shapes that the engine writes: ten for each reviewed payment."""

from datetime import UTC, datetime, timedelta
from random import Random
from uuid import UUID

START, SECONDS_APART = datetime.now(UTC) - timedelta(days=350), 30
EVENTS_IN_A_STORY = 10
COMMENTS = ["Matches the order", "Checked with the supplier", "Überweisung geprüft", "同意退款", ""]
REVIEWERS = [f"reviewer-{n}" for n in range(12)]


class Story:
    def __init__(self, number):
        dice = self.dice = Random(number)
        self.at = START + timedelta(seconds=number * EVENTS_IN_A_STORY * SECONDS_APART)
        self.task = UUID(int=dice.getrandbits(128), version=4)
        self.key = self.hex(32)
        self.booking = "".join(dice.choices("ABCDEFGHJKLMNPQRSTUVWXYZ0123456789", k=6))
        self.chinese = "".join(chr(dice.randint(0x4E00, 0x5600)) for _ in range(2))
        self.reviewer = dice.choice(REVIEWERS)

    def hex(self, digits):
        return f"{self.dice.getrandbits(4 * digits):0{digits}x}"

    def events(self):
        """The action, actor, tool and body of each."""
        dice, booking = self.dice, {"booking": self.booking}
        payee = f"supplier-{dice.randint(1, 5000)}"
        amount = {"amount": f"{dice.randint(100, 2_000_000) / 100:.2f}", "currency": "USD"}
        found = booking | {"payee": payee, "total": amount, "contact": f"billing@{payee}.example"}
        found["address"] = f"上海市{self.chinese}路{dice.randint(1, 900)}号"
        read = {"step": 1, "type": "tool", "input": booking, "effect": "read", "attempt": 1}
        read["idempotency_key"] = self.hex(32)
        call = {"step": 2, "type": "tool", "input": {"to": payee, "amount": amount} | booking}
        call |= {
            "amount": amount,
            "reasoning": f"The refund for {self.booking} is within the terms.",
        }
        gate = {"gate": "review", "rules": ["category external_action"], "policy_version": 3}
        asked = call | gate | {"approval": str(UUID(self.hex(32))), "digest": self.hex(64)}
        asked["summary"] = f"Pay {amount['amount']} USD to {payee}"
        paying = call | {"effect": "once", "idempotency_key": self.key, "makers": ["billing-bot"]}
        paying |= {"attempt": 1, "approved_by": [self.reviewer]}
        receipt = f"TR-{dice.randint(0, 10**8):08d}"
        return [
            ("task.submitted", "billing-bot", "", {"input": booking, "metadata": {}}),
            ("task.started", "system", "", {}),
            ("attempt.started", "system", "find_booking", read),
            ("attempt.succeeded", "system", "find_booking", read | {"output": found}),
            ("approval.requested", "system", "transfer", asked),
            ("task.waiting", "system", "", {"waiting_for": "approval"}),
            (
                "approval.approved",
                self.reviewer,
                "transfer",
                asked | {"comment": dice.choice(COMMENTS)},
            ),
            ("attempt.started", "system", "transfer", paying | gate),
            ("attempt.succeeded", "system", "transfer", paying | {"output": receipt}),
            ("task.completed", "system", "", {"result": receipt, "degraded": []}),
        ]
