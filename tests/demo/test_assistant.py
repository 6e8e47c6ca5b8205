import subprocess
import sys
from importlib import import_module

import pytest

from agentops import Money, plan
from agentops.sdk import registry
from tests.office import MODEL, call
from tests.provider import Say
from tests.test_docs import blocks


@pytest.fixture
def ask(engine, demo, monkeypatch):
    """Gives a prompt to the desk with its scripted model."""
    monkeypatch.delenv("AGENTOPS_MODEL", raising=False)
    desk = import_module("agentops.demo.assistant").payments_desk
    return lambda prompt, **options: engine.submit(desk, {"prompt": prompt}, **options)


def test_the_scripted_model_is_labelled(ask):
    task = ask("What is the balance?")
    assert "scripted" in registry.workflows["payments_desk"].description
    assert task.steps[0].summary == "Ask scripted-model"
    assert task.steps[0].output["model"] == "scripted-model"


def test_loading_the_scripted_desk_does_not_import_pydantic_ai():
    code = "import sys, agentops.demo.assistant; print('pydantic_ai' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


def test_the_script_pays_a_supplier_and_tells_them(demo, ask):
    task = ask("Pay Meadow Catering and tell them")
    assert task.approval.summary == "Pay 312.75 USD to meadow-catering"
    task.approve()
    task.approve()
    assert task.result == "INV-1004: Paid, with receipt TR-00001. I have emailed the supplier."
    assert demo.outbox() == [
        "billing@meadow-catering.example\n\nINV-1004 is paid, receipt TR-00001\n"
    ]


def test_the_script_reads_the_balance_from_the_bank(ask):
    ask("please pay invoice inv-1006.").approve()
    assert ask("What is the balance?").result == "The account holds 249,460.00 USD."


def test_the_script_pays_the_invoice_that_the_turn_before_has_looked_up(ask):
    first = ask("Look up Lantern", conversation="bills")
    assert first.result.endswith("is for 960.00 USD, but its order is for 690.00 USD.")
    second = ask("Look up Meadow Catering", conversation="bills")
    assert second.result.startswith("INV-1004 from meadow-catering is for 312.75 USD, which")
    task = ask("Pay it", conversation="bills")
    assert task.approval.summary == "Pay 312.75 USD to meadow-catering"


@pytest.mark.parametrize("earlier", [[], ["Look up Meadow Catering", "Look up INV-9999"]])
def test_the_script_does_not_guess_what_it_is(ask, earlier):
    for prompt in earlier:
        ask(prompt, conversation="bills")
    assert ask("Pay it", conversation="bills").result.startswith("Nothing was paid, because")


def test_the_script_does_not_take_an_earlier_turns_result_for_its_own(ask):
    ask("What is the balance?", conversation="bills")
    ask("Pay INV-1006", conversation="bills").approve()
    task = ask("What is the balance?", conversation="bills")
    assert task.result == "The account holds 249,460.00 USD."


def test_the_script_asks_which_amount_to_pay(demo, ask):
    task = ask("Pay Lantern")
    task.decide("answer", "690.00 USD")
    task.approve()
    assert demo.spent()[0] == "690.00"


def test_the_script_pays_nothing_on_an_answer_that_it_did_not_offer(demo, ask):
    task = ask("Pay Lantern")
    task.decide("answer", "half of it")
    assert task.result.startswith("Nothing was paid.")
    assert demo.bank.main.transfers() == []


def test_the_script_reports_an_edit(ask):
    task = ask("Pay INV-1006")
    task.edit(amount=Money("500.00", "USD"))
    task.approve()
    assert "receipt TR-00001. A reviewer changed the arguments" in task.result
    assert "500.00" in task.result


def test_the_script_reports_a_payment_that_failed(ask):
    result = ask("Pay Summit Cranes and tell them").result
    assert result.startswith("Nothing was paid.")
    assert "the account does not hold that much" in result


def test_the_script_reports_a_payment_whose_email_was_sent_back(ask):
    task = ask("Pay INV-1006 and tell them")
    task.approve()
    task.decide("send_back", comment="Too curt.")
    assert task.result.startswith("Paid, with receipt TR-00001. I stopped at send_email.")


@pytest.mark.parametrize(
    "prompt", ["Write a poem", "Do not pay INV-1006", "Pay INV-9999", "Pay Meadow Catering 5 USD"]
)
def test_the_script_says_what_it_can_do_and_how_to_add_a_model(demo, ask, prompt):
    result = ask(prompt).result
    assert "Pay Meadow Catering and tell them" in result
    assert "AGENTOPS_MODEL=openai" in result
    assert demo.bank.main.transfers() == []


def test_with_a_model_the_desk_takes_plain_language(engine, demo, provider, monkeypatch):
    monkeypatch.setenv("AGENTOPS_MODEL", MODEL)
    desk = import_module("agentops.demo.assistant").payments_desk
    total = {"amount": "312.75", "currency": "USD"}
    paying = call("transfer", to="meadow-catering", amount=total, reference="INV-1004")
    provider.answer = lambda heard: [call("list_invoices"), paying, Say("Paid.")][heard.turn]
    task = engine.run(desk, prompt="Pay Meadow Catering")
    task.approve()
    assert (task.result, demo.spent()[0]) == ("Paid.", "312.75")
    assert "meadow-catering" in provider.heard[-2].news[0]


def test_the_plan_in_the_docs_runs(engine, demo):
    task = engine.run(
        plan, plan=blocks("docs/building/plans.md", "yaml")[0], input={"number": "INV-1004"}
    )
    task.approve()
    assert task.result == "TR-00001"
    engine.apply_policy(blocks("docs/building/plans.md", "yaml")[1])
    assert "no plans" in engine.run(plan, plan="steps: [{tool: read_balance}]").error
