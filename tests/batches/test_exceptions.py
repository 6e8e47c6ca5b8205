"""What the page puts first."""

from dataclasses import dataclass

from agentops import Money, tool
from agentops.web import call_warnings
from tests.batches.payables import BY_LINE, gbp, lines_of
from tests.driving import advance, begin, decide, run, set_policy, start_calling


def flags(payables):
    return list(payables.batch.lines.order_by("number").values_list("flags", flat=True))


def pay(payables, cast, **line):
    task = run(start_calling(payables.transfer, **line))
    decide(cast.reviewer, task)
    assert run(task).state == "completed"


def test_a_payee_is_new_until_it_has_been_paid(payables, cast):
    pay(payables, cast, to="supplier-1", amount=gbp(1), reference="old")
    payables.start(lines_of(10, 20))
    assert flags(payables) == [[], ["new_payee"]]


def test_only_the_later_of_two_same_lines_is_a_repeat(payables):
    (line,) = lines_of(10)
    retyped = line | {"reference": "inv-1 ", "amount": gbp("10.00")}
    payables.start([line, retyped, line | {"amount": gbp(11)}, line | {"reference": "INV-2"}])
    assert ["repeated" in each for each in flags(payables)] == [False, True, False, False]
    assert payables.line(2).notes == ["It repeats line 1."]


def test_a_line_that_was_paid_long_ago_is_a_repeat(payables, cast):
    pay(payables, cast, **lines_of(10)[0])
    advance(90 * 24 * 3600)
    payables.start(lines_of(10, 20))
    assert flags(payables) == [["made_before"], ["new_payee"]]


def test_the_same_run_sent_twice_is_flagged_in_both(payables):
    payables.start(lines_of(10, -5))
    first = payables.approval
    payables.start(lines_of(10, -5, 30))
    assert ["made_before" in each for each in flags(payables)] == [True, True, False]
    warning = "A later batch repeats some of these lines (2): December."
    assert call_warnings.texts_for(first)[0] == warning


def test_changed_bank_details_are_found_against_the_last_payment_and_in_the_batch(payables, cast):
    pay(payables, cast, to="supplier-1", amount=gbp(1), reference="old", iban="GB11")
    lines = lines_of(1, 2, 3, 4)
    for line, to, iban in zip(lines, "1122", ["GB11", "GB99", "GB22", "GB33"], strict=True):
        line |= {"to": f"supplier-{to}", "iban": iban}
    payables.start(lines)
    assert ["bank_details" in each for each in flags(payables)] == [False, True, False, True]
    assert payables.line(4).notes == ["Its iban is not that of line 3, for the same payee."]


@dataclass
class Supplier:
    name: str
    iban: str


def test_a_payee_may_be_a_record(db):
    @tool(amount="amount")
    def wire(payee: Supplier, amount: Money) -> None: ...

    lines = [{"payee": Supplier("acme", iban), "amount": gbp(1)} for iban in ("GB11", "GB22")]
    second = run(begin(lambda run: run.batch(wire, lines))).batches.get().lines.get(number=2)
    assert second.payee == "acme"
    assert second.flags == ["bank_details", "new_payee"]


def test_credit_notes_large_amounts_odd_text_and_denials(payables):
    set_policy(BY_LINE + "  - {name: no, match: {when: amount == 13}, then: deny}\n")
    lines = lines_of(-5, 5000, 13, 0, 1)
    lines[4]["to"] = "sup\u200bplier"
    payables.start(lines)
    firsts = [each[0] for each in flags(payables)]
    assert firsts == ["credit_note", "large", "denied", "odd_value", "odd_value"]
    assert "Credit note: 1 line." in call_warnings.texts_for(payables.approval)
