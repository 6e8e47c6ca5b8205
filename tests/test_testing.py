"""What authors of workflows test with."""

import subprocess
import sys
from itertools import count

import pytest

from agentops import Money, Transient, agent, current_step, tool, workflow
from agentops.guards.policy import versions
from tests.driving import Shop
from tests.installation import Installation


def test_the_starter_passes_its_own_tests_with_no_server_to_manage(tmp_path):
    site = Installation(tmp_path, cwd=tmp_path, DATABASE_URL="postgresql://unused/never")
    site.command("init")
    del site.env["DJANGO_SETTINGS_MODULE"]
    options = {"env": site.env, "cwd": tmp_path, "capture_output": True, "text": True}
    done = subprocess.run([sys.executable, "-m", "pytest"], **options)
    assert "3 passed" in done.stdout, done.stdout + done.stderr
    assert not site.home.path.exists()

    (tmp_path / "refunds.py").write_text("mine")
    assert "exists already" in site.attempt("init").stderr
    assert (tmp_path / "refunds.py").read_text() == "mine"


def test_a_workflow_that_does_not_replay_fails_its_test(engine):
    read, numbers = tool(name="read", effect="read")(lambda n: n), count()
    flow = workflow(name="flow")(lambda run: [read(next(numbers)), read("last")])
    with pytest.raises(pytest.fail.Exception, match="does not replay"):
        engine.run(flow)


def test_a_faked_effect_is_not_undone_for_real(engine):
    shop = Shop()
    calls = engine.fake(shop.buy, raises=[Transient()], returns="faked")
    task = engine.run(workflow(name="flow")(lambda run: [shop.buy("a"), run.sleep(600)]))
    engine.advance(5)
    task.cancel()
    assert (calls, len(task.report["undone"]), shop.log) == ([{"item": "a"}] * 2, 1, [])


def run_with_cost_budget(engine, **options):
    read = tool(name="read", effect="read")(lambda: 1)
    budget = Money("0.50", "USD")
    clerk = agent("clerk", model="openai:gpt-4o", tools=[read], max_cost=budget, **options)
    engine.script(clerk, {"read": {}}, "Done.")
    return engine.run(clerk, prompt="Read it.")


def test_a_script_costs_nothing(engine):
    assert run_with_cost_budget(engine).result == "Done."


def test_a_script_is_charged_at_the_agents_own_prices(engine):
    task = run_with_cost_budget(engine, prices={"openai:gpt-4o": ("1000000", "1000000")})
    assert "budget of 0.50 USD is spent" in task.error


def test_a_typed_answer_is_scripted_as_the_error_says(engine):
    amount = Money("42.00", "USD")
    clerk = agent("clerk", model="openai:gpt-4o", output=Money)
    with pytest.raises(TypeError, match=r'{"final_answer": {"answer": value}}'):
        engine.script(clerk, amount)

    engine.script(clerk, {"final_answer": {"answer": amount}})
    assert engine.run(clerk, prompt="How much?").result == amount


def test_a_tool_that_needs_its_step_points_to_the_fixture():
    pay = tool(name="pay")(lambda: current_step().idempotency_key)
    with pytest.raises(RuntimeError, match="`engine` fixture"):
        pay.fn()


def test_an_empty_string_is_a_policy_without_rules(engine):
    engine.apply_policy("rules: [{name: none, match: {tool: '*'}, then: deny}]")
    engine.apply_policy("")
    assert versions.current().policy.rules == ()
