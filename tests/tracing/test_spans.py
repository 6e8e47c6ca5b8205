"""The shape of a task's trace, whatever happens to the task."""

import asyncio
from uuid import UUID

import pytest

from agentops import Permanent, Transient, current_step, tool, workflow
from agentops.accounts.callers import THE_SERVER
from agentops.engine import decisions
from agentops.tasks import actions, trace_context
from agentops.tasks.models import Task
from agentops.tasks.rerun import Changes, rerun
from agentops.tasks.submit import submit
from tests.batches.payables import Payables, lines_of
from tests.collector import outline
from tests.driving import (
    AT_ONCE,
    PAST_THE_LEASE,
    Desk,
    Pause,
    Shop,
    advance,
    begin,
    decide,
    nudge,
    raising,
    run,
    run_all,
    run_through_timers,
    set_policy,
    start,
    start_calling,
)
from tests.test_docs import blocks

TRACE, CALLER = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
HEADER = f"00-{TRACE}-{CALLER}-01"
ERROR = 2


def test_a_reviewed_payment_is_one_trace_with_its_wait(cast, collector, send):
    task = run(start(Desk().pay))
    advance(3600)
    assert send() == []
    decide(cast.reviewer, task)
    run(task)
    assert outline(send()) == [
        "task pay",
        "  execute_tool transfer",
        "    approval transfer",
        "    attempt transfer",
    ]
    approval, attempt, step, whole = collector.spans
    assert approval.seconds == pytest.approx(3600, abs=5)
    assert approval.attributes["agentops.approval.status"] == "approved"
    assert attempt.seconds < 5
    assert approval.seconds < step.seconds < whole.seconds
    assert whole.events == [("task.started", {}), ("task.waiting", {"waiting_for": "approval"})]
    assert whole.attributes["agentops.task.id"] == str(task.pk)
    assert {span.service for span in collector.spans} == {"agentops"}
    assert {span.raw.status.code for span in collector.spans} == {0}


def test_a_replay_sends_nothing_again(send):
    shop = Shop()
    task = run(begin(lambda run: [shop.buy("a"), run.sleep(600), shop.buy("b")]))
    assert len(send()) == 2
    nudge(task)
    assert len(send()) == 2
    run_through_timers(task)
    buying = ["  execute_tool buy", "    attempt buy"]
    assert outline(send()) == ["task flow", *buying, "  run.sleep", *buying]


def test_each_retry_is_a_span_under_one_step(collector, send):
    fail = raising(Transient("busy"), Transient("busy"))
    run(start_calling(tool(name="get", effect="read", retry=AT_ONCE)(lambda: fail())))
    assert outline(send()) == ["task call_get", "  execute_tool get", *["    attempt get"] * 3]
    errors = [span.attributes.get("error.type") for span in collector.named("attempt get")]
    assert errors == ["Transient", "Transient", None]
    assert collector.named("execute_tool get")[0].raw.status.code == 0


def test_a_rollback_has_its_failure_and_its_undoing(collector, send):
    run(start(Shop().shop, items="a unsold"))
    names = [line.strip() for line in outline(send()) if "attempt" not in line]
    assert names == ["task shop", *["execute_tool buy"] * 2, "execute_tool buy.undo"]
    failed = [span for span in collector.spans if span.raw.status.code == ERROR]
    assert [(span.name, span.attributes["error.type"]) for span in failed] == [
        ("attempt buy", "Permanent"),
        ("execute_tool buy", "Permanent"),
        ("task shop", "rolled_back"),
    ]


def test_an_attempt_that_was_taken_over_ends_once_although_it_answers_late(collector, send):
    pause = Pause()
    task = start_calling(tool(name="get", effect="read", retry=AT_ONCE)(lambda: pause()))
    frozen = pause.holding(task)
    advance(PAST_THE_LEASE)
    run_through_timers(run(task))
    pause.end()
    frozen.result(60)
    assert outline(send()) == ["task call_get", "  execute_tool get", *["    attempt get"] * 2]
    assert collector.named("attempt get")[0].attributes["error.type"] == "Interrupted"
    assert "task.taken_over" in dict(collector.named("task call_get")[0].events)


def test_a_task_that_is_cancelled_while_it_waits_closes_every_span(cast, collector, send):
    task = run(start(Desk().pay))
    actions.cancel(cast.operator, task.pk, "no longer needed")
    run(task)
    assert outline(send()) == ["task pay", "  execute_tool transfer", "    approval transfer"]
    assert collector.spans[0].attributes["agentops.approval.status"] == "withdrawn"


def test_a_recall_is_a_further_span_from_the_approval_on(cast, collector, send):
    set_policy("rules: [{name: r, match: {}, then: review, undo_window: 10m}]")
    task = run(start(Desk().pay))
    advance(100)
    decide(cast.reviewer, task)
    run(task)
    advance(50)
    approval = task.steps.get().approval
    decisions.decide(cast.reviewer, approval, "recall", digest=approval.digest, comment="no")
    run(task)
    assert outline(send()).count("    approval transfer") == 2
    seconds = [span.seconds for span in collector.named("approval transfer")]
    assert seconds == pytest.approx([100, 50], abs=5)


def test_a_child_is_under_the_step_that_started_it(send):
    shop = Shop()
    run_all(begin(lambda run: run.join([run.spawn(shop.shop, {"items": "a"})])))
    assert outline(send()) == [
        "task flow",
        "  run.spawn",
        "    task shop",
        "      execute_tool buy",
        "        attempt buy",
        "  run.join",
    ]


def test_the_lines_of_a_batch_are_under_its_step(cast, send):
    payables = Payables()
    payables.start(lines_of(5, 6))
    payables.decide(cast.reviewer)
    line = ["    task month_end", "      execute_tool transfer", "        attempt transfer"]
    assert outline(send()) == ["task month_end", "  run.batch", "    approval run.batch", *line * 2]


@pytest.mark.parametrize("changes", [Changes(), Changes(dry_run=True)])
def test_a_rerun_has_its_own_trace_with_a_link_to_the_first(cast, collector, send, changes):
    fail = raising(Permanent("not yet"))
    first = run(start_calling(tool(name="get", effect="read")(lambda: fail())))
    second = run(rerun(cast.operator, first.pk, "again", changes))
    send()
    before, after = collector.named("task call_get")
    assert outline(collector.trace_of(second.pk))[0] == "task call_get"
    assert after.trace != before.trace
    assert [link.span_id.hex() for link in after.raw.links] == [before.id]


def test_a_child_that_runs_again_with_its_parent_is_in_the_new_trace(cast, collector, send):
    fail = raising(Permanent("not yet"))
    get = tool(name="get", effect="read")(lambda: fail())
    child = workflow(name="child")(lambda run: get())
    first = run_all(begin(lambda run: run.join([run.spawn(child, {})])))
    second = run_all(rerun(cast.operator, first.pk, "again"))
    send()
    assert second.state == "completed"
    assert "  task child" in outline(collector.trace_of(second.pk))
    assert "    task child" in outline(collector.trace_of(first.pk))


def test_the_spans_of_tools_and_hooks_nest_under_their_steps(send, tracer):
    def work(name):
        with tracer.start_as_current_span(name):
            return True

    blocking = tool(name="blocking", effect="read")(lambda: work("query"))
    blocking.check(lambda: work("precondition"))

    @tool(effect="read")
    async def awaiting() -> bool:
        await asyncio.gather(asyncio.to_thread(work, "in a thread"))
        return work("on the loop")

    @awaiting.check
    async def is_open() -> bool:
        return work("async precondition")

    run(begin(lambda run: [blocking(), awaiting()]))
    # The app's spans have this machine's time, which the test's clock does not keep.
    parents = {span.id: span.name for span in send()}
    assert len(outline(send())) == 10
    assert {s.name: parents[s.parent] for s in send() if not s.attributes} == {
        "precondition": "execute_tool blocking",
        "query": "attempt blocking",
        "async precondition": "execute_tool awaiting",
        "in a thread": "attempt awaiting",
        "on the loop": "attempt awaiting",
    }


def test_any_process_can_name_an_attempts_span(collector, send):
    task = run(start_calling(tool(name="get", effect="read")(lambda: current_step().traceparent)))
    attempt, *_ = send()
    assert task.result == f"00-{attempt.trace}-{attempt.id}-01"
    assert trace_context.traceparent(task, 1, 1) == task.result


@pytest.mark.parametrize("path", ["/tasks", "/plans"])
def test_a_submission_joins_its_callers_trace(api, send, path):
    Shop()
    body = {"workflow": "shop", "input": {"items": "a"}}
    if path == "/plans":
        body = {"plan": {"steps": [{"tool": "buy", "args": {"item": "a"}}]}}
    assert api.maker.post(path, body, traceparent=HEADER).status_code == 201
    run_all()
    assert "    attempt buy" in outline(send(), root=CALLER)
    assert send()[0].trace == TRACE


def test_an_outside_call_gets_its_attempt_from_the_web_process(api, send):
    set_policy("tools: {look_up: {effect: read}}")
    call = api.agent.post("/calls", {"tool": "look_up", "claimant": "a"}, traceparent=HEADER).json()
    api.agent.post(f"/calls/{call['id']}/report", {"result": 1})
    run_all()
    shape = ["task look_up", "  execute_tool look_up", "    attempt look_up"]
    assert outline(send(), root=CALLER) == shape


def test_a_retried_submission_keeps_its_first_trace(api, send):
    body, key = {"workflow": Shop().shop.name, "input": {"items": ""}}, {"Idempotency-Key": "k"}
    first = api.agent.post("/tasks", body, traceparent=HEADER, **key)
    again = api.agent.post("/tasks", body, traceparent=f"00-{'1' * 32}-{CALLER}-01", **key)
    run_all()
    assert again.json()["id"] == first.json()["id"]
    assert [span.trace for span in send()] == [TRACE]


def test_a_bad_traceparent_is_ignored(api, send):
    body = {"workflow": Shop().shop.name, "input": {"items": ""}}
    headers = ["", "x\u00e9", HEADER.upper(), f"{HEADER}-more", f"ff{HEADER[2:]}", HEADER * 2]
    headers += [f"00-{'0' * 32}-{CALLER}-01", f"00-{TRACE}-{'0' * 16}-01"]
    assert {api.agent.post("/tasks", body, traceparent=h).status_code for h in headers} == {201}
    run_all()
    assert [span.parent for span in send()] == [""] * len(headers)


def test_a_caller_that_does_not_sample_gets_no_span_at_all(api, send, tracer):
    shop = Shop(lambda item: tracer.start_span("query").end())
    workflow(name="flow")(lambda run: run.join([run.spawn(shop.shop, {"items": "a"})]))
    api.agent.post("/tasks", {"workflow": "flow"}, traceparent=f"00-{TRACE}-{CALLER}-00")
    run_all()
    assert shop.log == ["a"]
    assert send() == []


def test_a_ratio_keeps_or_drops_each_family_whole(configure, collector, send):
    configure(OTEL_TRACES_SAMPLER="parentbased_traceidratio", OTEL_TRACES_SAMPLER_ARG="0.25")
    child = workflow(name="child")(lambda run: None)
    flow = workflow(name="flow")(lambda run: run.spawn(child, {}))
    tasks = [Task(id=UUID(int=n, version=4)) for n in range(400)]
    flags = [trace_context.traceparent(task)[-2:] for task in tasks]
    assert flags.count("01") == pytest.approx(100, abs=25)

    kept, dropped = (tasks[flags.index(flag)] for flag in ("01", "00"))
    for task in (kept, dropped):
        task.workflow, task.input = flow.name, {}
        submit(THE_SERVER, flow.name, {}, drafted=task)
    run_all()
    assert outline(send()) == ["task flow", "  run.spawn", "    task child"]
    assert collector.trace_of(kept.pk) == collector.spans


def test_the_example_in_the_manual_nests(send, tracer):
    example = {}
    exec(*blocks("docs/deploying/tracing.md", "python"), example)
    example["tracer"] = tracer
    run(start_calling(example["find_order"], number="7"))
    assert outline(send())[-2:] == ["    attempt find_order", "      look in the archive"]


def test_a_continuation_has_its_own_trace_with_a_link_to_the_task_before(collector, send):
    first = run_all(begin(lambda run, n=0: n or run.continue_as_new(n=1)))
    send()
    before, after = collector.named("task flow")
    assert after.trace != before.trace
    assert [link.span_id.hex() for link in after.raw.links] == [before.id]
    assert before.attributes["agentops.task.continued_as"] == str(first.continued_as_id)
    assert after.attributes["agentops.task.continues"] == str(first.pk)
