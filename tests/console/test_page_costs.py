"""What a page reads does not grow with the tasks, or with the size of their values."""

import pytest
from django.db import IntegrityError, connection, transaction
from django.test.utils import CaptureQueriesContext

from agentops import Permanent, tool, workflow
from agentops.console import filters
from agentops.health.figures import OUTCOMES
from agentops.tasks.models import Task, Trait
from agentops.tasks.models.large_values import ReadOnEachUse
from audit import query_planner
from audit.now import now
from tests.driving import Desk, decide, run, start
from tests.pages import open_page, open_task

pytestmark = pytest.mark.usefixtures("db")


def queries_of(client, address):
    with CaptureQueriesContext(connection) as queries:
        assert client.get(address).status_code == 200
    return [query["sql"] for query in queries]


def ended(title="", state="completed", **fields):
    return Task.objects.create(
        workflow="flow", input={}, title=title, state=state, finished_at=now(), **fields
    )


@pytest.mark.parametrize(
    ("address", "most"),
    [("/", 60), ("/tasks/", 24), ("/approvals/", 24), ("/approvals/?tab=decided", 28)],
)
def test_a_list_takes_as_many_queries_for_many_rows_as_for_few(cast, web, address, most):
    desk, counts = Desk(), []
    for rows in (1, 7):
        for _ in range(rows):
            run(start(desk.pay))
            decide(cast.reviewer, task := run(start(desk.pay)), "approve")
            run(task)
        counts.append(len(queries_of(web.reviewer, address)))
    assert counts[0] == counts[1]
    assert counts[1] <= most


@pytest.mark.parametrize(("kept", "searches"), [(3, 1), (2, 2)])
def test_a_search_that_finds_few_tasks_reads_the_others_once(web, monkeypatch, kept, searches):
    monkeypatch.setattr(filters, "MAX_IDS_KEPT", kept)
    first, _, second, failed = ended("Tea"), ended("Jam"), ended("More tea"), ended("tea", "failed")
    queries = queries_of(web.auditor, "/tasks/?q=tea")
    assert sum('UPPER("tasks_task"' in query for query in queries) == searches
    assert web.auditor.get("/tasks/?q=tea").context["page"].items == [failed, second, first]
    context = web.auditor.get("/tasks/?q=tea&state=completed").context
    assert context["page"].items == [second, first]
    assert context["states"] == [("completed", 2), ("failed", 1)]


@pytest.mark.parametrize("outcome", OUTCOMES.values(), ids=list(OUTCOMES))
def test_an_outcome_loses_no_task_to_the_condition_of_its_index(outcome):
    for state in ("completed", "failed", "cancelled"):
        for traits in ([], *([trait] for trait in Trait)):
            ended(state=state, traits=traits)
    found = set(outcome.among(Task.objects.all()))
    assert found
    assert found == set(Task.objects.filter(outcome.condition))


@pytest.mark.parametrize(
    ("tasks", "index"),
    [
        (Task.objects.filter(state="waiting").order_by("created_at"), "task_by_state"),
        (Task.objects.filter(state__in=["ready", "executing"]), "task_by_state"),
        (OUTCOMES["rescued"].among(Task.objects.all()), "task_by_state"),
        (Task.objects.filter(workflow="other", rerun=None), "one_rerun_per_task"),
    ],
    ids=["a state", "open states", "an outcome", "not run again"],
)
def test_a_query_can_use_the_partial_index_that_is_meant_for_it(tasks, index):
    Task.objects.bulk_create(
        Task(workflow="flow", input={}, state="completed", finished_at="2020-01-01T00:00Z")
        for _ in range(500)
    )
    with transaction.atomic(), query_planner.avoid("seqscan"), connection.cursor() as cursor:
        cursor.execute("ANALYZE tasks_task")
        assert index in tasks.explain()


def test_the_database_still_allows_a_task_only_one_rerun():
    first = ended()
    ended(rerun_of=first)
    with pytest.raises(IntegrityError, match="one_rerun_per_task"):
        ended(rerun_of=first)


@pytest.fixture
def fetching():
    @tool(effect="read")
    def fetch(number: int, size: int) -> str:
        return f"{'x' * size} end of {number}"

    @tool(effect="read")
    def refuse(text: str) -> None:
        raise Permanent("no")

    @workflow
    def fetching(run, count: int, size: int, fails: bool = False) -> None:
        texts = [fetch(number, size) for number in range(count)]
        if fails:
            refuse(texts[0])

    return fetching


def test_a_tasks_page_links_to_large_values_and_reads_none(web, fetching, monkeypatch):
    task = run(start(fetching, count=3, size=200_000, fails=True))
    read = ReadOnEachUse.__get__

    def only_small_ones(descriptor, step, cls=None):
        assert step is None or descriptor.field.attname not in step.unloaded
        return read(descriptor, step, cls)

    monkeypatch.setattr(ReadOnEachUse, "__get__", only_small_ones)
    page = open_task(web.auditor, task)
    assert len(str(page.html)) < 30_000
    assert "Too large for this page. Open the output" in page.words("#step-2")
    assert "Too large for this page. Open the input" in page.words("#step-4")
    for step, number in ((2, 1), (4, 0)):
        whole = open_page(web.auditor, page.html.select_one(f"#step-{step} table a")["href"])
        assert f"{'x' * 200_000} end of {number}" in whole.words("#exact")


def test_many_values_of_middling_size_do_not_make_a_large_page(web, fetching):
    few = open_task(web.auditor, run(start(fetching, count=2, size=15_000)))
    assert "end of 1" in few.words("#step-2")
    many = open_task(web.auditor, run(start(fetching, count=30, size=15_000)))
    assert many.words().count("Open the output") == 30
    assert len(str(many.html)) < 100_000
