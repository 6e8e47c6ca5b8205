"""What authors of workflows test with."""

import subprocess
import sys
from itertools import count

import pytest

from agentops import Transient, tool, workflow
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


def test_an_empty_string_is_a_policy_without_rules(engine):
    engine.apply_policy("rules: [{name: none, match: {tool: '*'}, then: deny}]")
    engine.apply_policy("")
    assert versions.current().policy.rules == ()
