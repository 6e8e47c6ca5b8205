"""A month-end run, with the bank's own record of it."""

from decimal import Decimal

from agentops import Money, Permanent, Run, current_step, tool, workflow
from agentops.accounts.callers import THE_SERVER
from agentops.engine import decisions
from agentops.engine.worker import run_task
from agentops.tasks.models import Batch
from approvals.models import Approval
from tests.driving import run_all, start

BY_LINE = """
rules:
  - name: payments
    match: {tool: transfer}
    then: review
    stages: [{group: finance}]
  - name: large
    match: {amount_over: 1000 GBP}
    then: review
    stages: [{group: treasury}]
    batch_total: false
"""
BY_TOTAL = BY_LINE.replace("    batch_total: false\n", "")


def gbp(amount):
    return Money(str(amount), "GBP")


def lines_of(*amounts):
    """A line for each amount, to a payee and for an invoice of its own."""
    return [
        {"to": f"supplier-{n}", "amount": gbp(amount), "reference": f"INV-{n}"}
        for n, amount in enumerate(amounts, 1)
    ]


class Payables:
    def __init__(self, **options):
        self.paid, self.keys, self.results = [], [], None
        self.before_paying = self.after_batch = lambda *_: None
        self.lines, self.batch_options = [], {}

        @tool(amount="amount", summary="Pay {amount} to {to}", **options)
        def transfer(to: str, amount: Money, reference: str, iban: str = "") -> str:
            if to == "closed":
                raise Permanent("the account is closed")
            self.before_paying(reference)
            self.paid.append((reference, amount.amount))
            self.keys.append(current_step().idempotency_key)
            return f"receipt-{reference}"

        @transfer.compensate
        def recall(receipt: str, amount: Money, reference: str) -> None:
            self.paid.remove((reference, amount.amount))

        @workflow
        def month_end(run: Run) -> list[str]:
            options = {"title": "December"} | self.batch_options
            self.results = run.batch(transfer, self.lines, **options)
            self.after_batch(run)
            return [line.status for line in self.results]

        self.transfer, self.month_end = transfer, month_end

    def start(self, lines, by=THE_SERVER, **batch_options):
        """Start a run, and take it as far as it goes without people."""
        self.lines, self.batch_options = lines, batch_options
        self.task = run_all(start(self.month_end, by))
        return self.task

    @property
    def references(self):
        return sorted(reference for reference, _ in self.paid)

    @property
    def total(self):
        return sum((amount for _, amount in self.paid), Decimal(0))

    @property
    def batch(self):
        return Batch.objects.get(task=self.task)

    @property
    def approval(self):
        return Approval.objects.get(task=self.task.pk, kind="batch")

    def statuses(self):
        return list(self.batch.lines.order_by("number").values_list("status", flat=True))

    def line(self, number):
        return self.batch.lines.get(number=number)

    def decide_only(self, caller, choice="approve", **details):
        """Decide, with no worker looking afterwards."""
        approval = self.approval
        return decisions.decide(caller, approval, choice, **{"digest": approval.digest} | details)

    def decide(self, caller, choice="approve", **details):
        self.decide_only(caller, choice, **details)
        return run_all(self.task)


def reviewed(options):
    """A policy whose one rule reviews every transfer, on these terms."""
    return f"rules:\n  - {{name: payments, match: {{tool: transfer}}, then: review, {options}}}\n"


def approve_and_start(payables, checker):
    """Approve, and let the parent start its first lines. None of them has run yet."""
    payables.decide_only(checker)
    run_task(payables.task.pk)
