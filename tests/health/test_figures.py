from datetime import timedelta

import pytest
from django.db import connection
from prometheus_client.parser import text_string_to_metric_families

from agentops import Permanent, Retry, Transient
from agentops.accounts import tokens
from agentops.accounts.callers import THE_SERVER
from agentops.guards import kill_switch
from agentops.health import figures, latency
from agentops.sdk import registry
from agentops.tasks import actions, pruning
from audit.actors import SERVER
from audit.now import now
from audit.visibility import EVERYTHING
from tests.driving import (
    AT_ONCE,
    Desk,
    Shop,
    advance,
    begin,
    decide,
    nudge,
    raising,
    run,
    run_all,
    start,
)
from tests.pages import open_page

DAY = timedelta(days=1)


def read(workflow="", span=DAY):
    selected = figures.selection(EVERYTHING, workflow)
    readings = figures.readings(figures.finished_task_groups(now() - span, DAY, selected), selected)
    return {each.figure.name: each for each in readings}


def test_each_figure_against_a_known_history(history):
    history.of_every_kind()
    found = {name: (each.value, each.among) for name, each in read().items()}
    assert found.pop("mean_recovery") == (pytest.approx((10 + 0) / 2, abs=2), 2)
    assert found == {
        "task_success": (7 / 9, 9),
        "first_try_success": (4 / 9, 9),
        "success_after_retry": (1 / 2, 2),
        "fell_back": (1 / 9, 9),
        "rescued": (1 / 9, 9),
        "unrestored": (0, 11),
        "compensation_success": (1, 2),
    }
    wait = figures.approval_wait(now() - DAY, EVERYTHING)
    assert (wait["count"], wait["median"].seconds // 60, wait["p95"].seconds // 60) == (2, 1, 10)


def test_the_figures_read_ended_tasks_from_one_index(db):
    plans = []

    def explaining(execute, query, values, many, context):
        if "date_bin" in query and "tasks_task" in query:
            execute(f"EXPLAIN {query}", values, many, context)
            plans.append(context["cursor"].fetchall())
        return execute(query, values, many, context)

    run(begin(lambda run: 1))
    with connection.cursor() as cursor:
        # So small a table is the one that the planner would most like to scan.
        cursor.execute("VACUUM ANALYZE tasks_task")
    with connection.execute_wrapper(explaining):
        figures.finished_task_groups(now() - DAY, DAY, figures.selection(EVERYTHING))
    [plan] = plans
    assert "Index Only Scan using task_by_end" in str(plan)


def test_a_tools_latency_can_be_kept_to_one_workflow(db):
    shop = Shop()
    run(start(shop.shop, items="tea jam"))
    run(begin(lambda run: shop.buy("rum"), name="other"))

    def attempts(workflow):
        return {
            tool.name: tool.attempts for tool in latency.tool_latencies(EVERYTHING, None, workflow)
        }["buy"]

    assert [attempts(name) for name in ("", "shop", "other", "none")] == [3, 2, 1, 0]


def test_with_nothing_to_go_by_a_figure_has_no_data(history, client, cast):
    assert {str(each) for each in read().values()} == {"no data"}
    history.reviewed("reject", after=0)
    assert read()["task_success"].is_healthy is None
    client.force_login(cast.auditor.user)
    assert "100%" not in open_page(client, "/").words()


def test_figures_are_by_range_and_workflow_and_outlast_pruning(history):
    history.badly()
    advance(8 * 86400)
    pruning.prune()
    history.well()
    history.reviewed("approve", after=0)
    assert [
        str(read(*by)["task_success"]) for by in (["job"], ["job", 9 * DAY], ["", 9 * DAY])
    ] == [
        "100%",
        "50%",
        "66.7%",
    ]


def test_a_rare_failure_is_not_rounded_away():
    assert [figures.SUCCESS.shown(n) for n in (0.99999, 1, 0.00001, 0)] == [
        "99.9%",
        "100%",
        "0.1%",
        "0%",
    ]


def test_a_checkpoint_that_was_not_restored_counts_while_it_waits_and_afterwards(history):
    task = history.stranded()
    assert (read()["unrestored"].value, read("pay")["unrestored"].value) == (1, None)
    assert nudge(task).state == "completed"
    assert read()["unrestored"].value == 1


def test_a_compensation_that_needed_a_person_did_not_succeed(cast):
    registry.tools.clear()
    task = run(start(Shop(on_undo=raising(Permanent("closed"))).shop, items="tea cake unsold"))
    assert (read()["compensation_success"].value, read()["rescued"].value) == (0, 1)
    decide(cast.operator, task, "supply")
    assert (run(task).state, read()["compensation_success"].value) == ("rolled_back", 0.5)


def test_queue_delay_is_the_wait_for_a_first_worker(history):
    task = start(history.job, how="plain")
    advance(100)
    run(task)
    history.well()
    assert figures.queue_delay(
        figures.finished_task_groups(now() - DAY, DAY, figures.selection(EVERYTHING))
    ).total_seconds() == pytest.approx(50, abs=5)


def test_each_figure_links_to_its_tasks(history, client, cast):
    history.of_every_kind()
    client.force_login(cast.auditor.user)
    assert "77.8%" in client.get("/", {"range": "1h"}).text
    listed = [
        client.get(f"/tasks/?outcome={each.outcome}&range=1h").context["total"]
        for each in figures.FIGURES
    ]
    assert listed == [2, 5, 2, 1, 1, 2, 0, 1]


def test_each_tile_counts_the_tasks_that_its_link_lists(history, client, cast):
    history.of_every_kind()
    history.stranded()
    # It has retried, and then been called off, so it is neither a success nor a failure.
    desk = Desk(raising(Transient(), Transient()), category="internal", retry=AT_ONCE)
    actions.cancel(THE_SERVER, run(begin(lambda run: [desk.pay(run), run.sleep(9)], name="x")).pk)
    run_all()
    client.force_login(cast.auditor.user)
    links = open_page(client, "/").html.select(".tiles a")
    assert len(links) == len(figures.FIGURES)
    for link in links:
        assert f": {client.get(link['href']).context['total']} task" in link.text


@pytest.mark.parametrize("stop", ["halt", "pause"])
def test_the_time_to_recover_leaves_out_a_halt_or_a_pause(db, stop):
    retry = Retry(attempts=2, delay=10)
    task = run(start(Desk(raising(Transient()), category="internal", retry=retry).pay))
    if stop == "halt":
        kill_switch.trip(THE_SERVER, "drill")
    else:
        actions.pause(THE_SERVER, task.pk)
    advance(20)
    run(task)
    advance(3600)
    kill_switch.release(SERVER, "over")
    actions.resume(THE_SERVER, task.pk)
    assert nudge(task).recovery_time.total_seconds() == pytest.approx(20, abs=1)


def test_prometheus_gets_the_same_and_no_sample_without_data(history, client, cast):
    history.of_every_kind()
    history.stranded()
    staff = {"Authorization": f"Bearer {tokens.create(THE_SERVER, cast.auditor.user)}"}
    families = text_string_to_metric_families(client.get("/metrics", headers=staff).text)
    found = {(s.name, *s.labels.values()): s.value for each in families for s in each.samples}
    assert found["agentops_task_success_ratio", "*"] == 7 / 9
    assert found["agentops_task_success_ratio", "pay"] == 1
    assert ("agentops_success_after_retry_ratio", "pay") not in found
    assert (
        found["agentops_unrestored_tasks", "job"]
        == found["agentops_open_tasks", "waiting", "code"]
        == 1
    )
    assert (found["agentops_part_up", "workers"], found[("agentops_decided_calls",)]) == (0, 2)
    assert ("agentops_tool_p95_seconds", "look") in found


def test_a_figure_beside_its_target_is_not_shown_as_the_target():
    assert [figures.SUCCESS.shown(n) for n in (0.9496, 0.95, 0.9504)] == ["94.9%", "95%", "95.1%"]
