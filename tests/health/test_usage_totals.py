from datetime import timedelta
from decimal import Decimal
from importlib import import_module

import pytest
from django.db import connection
from django.db.migrations.loader import MigrationLoader
from prometheus_client import generate_latest
from prometheus_client.parser import text_string_to_metric_families

from agentops import Permanent, tool
from agentops.accounts.callers import THE_SERVER
from agentops.engine import admission
from agentops.health import figures, metrics, usage_totals
from agentops.health.models import UsageTotal
from agentops.sdk.replies import Usage
from agentops.tasks import model_usage, pruning
from agentops.tasks.models import Step
from agentops.tasks.rerun import rerun
from audit.now import now
from audit.visibility import EVERYTHING, Visibility
from tests import provider
from tests.driving import (
    advance,
    begin,
    decide,
    run,
    run_through_timers,
    send_statements_twice,
    set_policy,
)
from tests.office import call, pay
from tests.pages import open_page
from tests.provider import Refuse
from tests.teams.company import add_user, browser

DAY = 24 * 3600
UNPRICED_MODEL = "ollama:qwen3"
TEAMS = """
teams:
  payables: {groups: [finance], workflows: [clerk]}
  support: {groups: [helpdesk], workflows: [answer]}
oversee: [audit]
"""


def replies(count):
    """What so many replies of the office's usual model use."""
    return Usage(count * provider.READ, count * provider.WRITTEN, count * Decimal("0.0035"))


def totals():
    return usage_totals.by_workflow(now() - timedelta(days=30), figures.selection(EVERYTHING))


def gauges(visible=EVERYTHING):
    families = text_string_to_metric_families(generate_latest(metrics.Collector(visible)).decode())
    return {
        (sample.name.removeprefix("agentops_model_"), sample.labels["workflow"]): sample.value
        for family in families
        for sample in family.samples
        if sample.name.startswith("agentops_model_")
    }


def rerun_after_one_reply(office):
    """Returns a rerun that has carried one reply over, has got another, and waits."""
    failed = run(office.start(call("balance"), pay(), "Paid.", max_steps=2))
    assert failed.state == "failed"
    office.hire()
    task = run(rerun(THE_SERVER, failed.pk))
    assert task.waiting_for == "approval"
    assert task.steps.get(position=1).tries == 0
    return task


@pytest.fixture
def overview(client, cast):
    client.force_login(cast.operator.user)
    return lambda query="": open_page(client, f"/?{query}")


def test_a_task_counts_while_it_waits_and_once_when_it_has_ended(office, cast):
    task = run(office.start(pay(), "Paid."))
    assert task.waiting_for == "approval"
    assert totals() == {"clerk": replies(1)}
    decide(cast.reviewer, task)
    assert model_usage.total_for_task(run(task)) == replies(2)
    assert totals() == {"clerk": replies(2)}


def test_pruning_takes_nothing_away(office):
    run(office.start("Hi."))
    advance(8 * DAY)
    pruning.prune()
    assert not Step.objects.exists()
    assert totals() == {"clerk": replies(1)}


def test_a_reply_that_a_rerun_carries_over_counts_once(office):
    rerun_after_one_reply(office)
    assert len(office.heard) == 2
    assert totals() == {"clerk": replies(2)}


def test_a_checkpoint_that_is_sent_twice_counts_once(office, monkeypatch):
    send_statements_twice(monkeypatch, admission.RECORD)
    run(office.start("Hi."))
    assert totals() == {"clerk": replies(1)}


def test_a_request_that_is_refused_adds_nothing(office):
    office.troubles["gpt-4o"] = [Refuse(503)]
    run_through_timers(office.start("Hi."))
    assert len(office.heard) == 2
    assert totals() == {"clerk": replies(1)}


def test_without_a_reply_there_is_no_row_no_section_and_no_sample(history, overview):
    history.well()
    assert not UsageTotal.objects.exists()
    assert not overview().has("#usage")
    assert gauges() == {}


def test_the_overview_follows_the_range_and_the_workflow(office, overview):
    run(office.start("Hi."))
    advance(2 * 3600)
    assert not overview("range=1h").has("#usage")
    run(office.start("Hi."))
    assert overview("range=1h").words("#usage tbody") == "clerk 1,000 100 0.0035 USD"
    assert overview("range=24h").words("#usage tbody") == "clerk 2,000 200 0.0070 USD"
    assert not overview("workflow=pay").has("#usage")


def test_an_agent_that_a_workflow_calls_counts_under_that_workflow(office, overview):
    run(office.start("Hi."))
    task = run(begin(lambda run: [office.agent(run, prompt) for prompt in ("One", "Two")]))
    assert totals() == {task.workflow: replies(2), "clerk": replies(1)}
    assert overview().words("#usage tbody").endswith("0.0035 USD In all 3,000 300 0.0105 USD")


def test_an_unknown_cost_is_not_shown_as_zero(office, overview):
    run(office.start("Hi.", model=UNPRICED_MODEL))
    assert overview().words("#usage tbody") == "clerk 1,000 100 unknown (1 reply has no price)"
    assert ("cost_usd", "clerk") not in gauges()
    assert ("cost_usd", "*") not in gauges()

    run(office.start("Hi."))
    assert "at least 0.0035 USD (1 reply has no price)" in overview().words("#usage")
    expected = {"input_tokens": 2000, "output_tokens": 200, "cost_usd": 0.0035}
    assert gauges() == {
        (name, workflow): value
        for name, value in (expected | {"unpriced_replies": 1}).items()
        for workflow in ("clerk", "*")
    }


@pytest.mark.parametrize("tokens", [0, 10**19])
def test_a_reply_without_usable_counts_is_stored_and_has_no_price(office, monkeypatch, tokens):
    monkeypatch.setattr(provider, "READ", tokens)
    monkeypatch.setattr(provider, "WRITTEN", 0)
    assert run(office.start("Hi.")).result == "Hi."
    assert totals() == {"clerk": Usage(unpriced=1)}


def test_the_gauges_are_of_the_last_hour(office):
    run(office.start("Hi."))
    advance(3600 + 60)
    assert gauges() == {}


def test_only_its_team_and_overseers_see_what_an_agent_has_used(office):
    for name, group in {"fay": "finance", "sam": "helpdesk", "olga": "audit"}.items():
        add_user(name, group)
    office.hire()
    set_policy(TEAMS)
    run(office.start("Hi."))
    assert open_page(browser("fay"), "/").has("#usage")
    assert not open_page(browser("sam"), "/").has("#usage")
    assert gauges(Visibility.of("payables"))["input_tokens", "*"] == 1000
    assert gauges(Visibility.of("support")) == {}

    olga = browser("olga")
    assert open_page(olga, "/").has("#usage")
    olga.post("/team/", {"team": "support"})
    assert not open_page(olga, "/").has("#usage")


def test_the_migration_counts_pruned_ended_and_open_tasks_of_the_last_30_days(office):
    run(office.start("Too old."))
    advance(31 * DAY)
    run(office.start("Pruned.", model=UNPRICED_MODEL))
    advance(8 * DAY)
    pruning.prune()
    rerun_after_one_reply(office)
    # Its report has a result that looks like usage.
    look = tool(name="look", effect="read")(lambda: {"usage": {"input_tokens": 5}})

    def fail_after_a_look(run):
        look()
        raise Permanent("no")

    run(begin(fail_after_a_look))
    UsageTotal.objects.all().delete()

    state = MigrationLoader(connection).project_state(("health", "0003_usage_totals"))
    import_module("agentops.health.migrations.0003_usage_totals").fill(state.apps, None)
    assert totals() == {"clerk": replies(2) + Usage(1000, 100, unpriced=1)}
    assert UsageTotal.objects.earliest("minute").minute > now() - timedelta(days=9)
