from importlib import import_module

import pytest
from django.core.exceptions import ValidationError

from agentops import plan
from agentops.sdk import registry
from tests.office import MODEL, call
from tests.provider import Say
from tests.test_docs import blocks


def test_without_a_model_the_desk_says_how_to_add_one(engine, demo, monkeypatch):
    monkeypatch.delenv("AGENTOPS_MODEL", raising=False)
    import_module("agentops.demo.assistant")
    with pytest.raises(ValidationError, match="AGENTOPS_MODEL=openai"):
        engine.run(registry.workflows["payments_desk"], prompt="Pay Meadow Catering")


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
    task = engine.run(plan, plan=blocks("docs/plans.md", "yaml")[0], input={"number": "INV-1004"})
    task.approve()
    assert task.result == "TR-00001"
    engine.apply_policy(blocks("docs/plans.md", "yaml")[1])
    assert "no plans" in engine.run(plan, plan="steps: [{tool: read_balance}]").error
