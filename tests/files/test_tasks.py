"""Files in running tasks."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import OperationalError, transaction

from agentops import File, FileUnavailable, Run, agent, plan, tool, workflow
from agentops.files.models import Supply
from agentops.sdk.context import active_task
from audit import file_contents
from audit.models import Event, FileChunk, FileContent
from tests.driving import in_thread, nudge, run, start
from tests.files.samples import INVOICE, SCAN


def test_a_file_passes_through_input_argument_child_and_result(engine):
    @tool(effect="read", summary="Stamp {document}")
    def stamp(document: File) -> File:
        return File(f"stamped-{document.name}", document.read() + b"% paid")

    @workflow
    def stamping(run: Run, document: File) -> File:
        return stamp(document)

    @workflow(summary="File {document.name}")
    def filing(run: Run, document: File) -> File:
        child = run.spawn(stamping, {"document": document})
        run.join([child])
        return child.result

    task = engine.run(filing, document=INVOICE)

    assert task.result.read() == INVOICE.read() + b"% paid"
    assert task.title == "File invoice.pdf"
    assert engine.tasks(stamping)[0].steps[0].summary == "Stamp invoice.pdf"
    assert Event.objects.get(task=task.id, action="task.submitted").body["input"] == {
        "document": INVOICE.describe()
    }


def test_a_faked_tool_returns_a_file(engine):
    @tool(effect="read")
    def fetch() -> File:
        raise AssertionError

    engine.fake(fetch, returns=SCAN)
    assert engine.run(workflow(name="size")(lambda run: len(fetch().read()))).result == SCAN.size


def test_content_is_stored_once_in_chunks_and_may_be_empty(engine):
    large = bytes(range(256)) * 5000

    @workflow
    def make(run: Run) -> list[File]:
        return [File("a.bin", large), File("b.bin", large), File("empty", b"")]

    engine.run(make)
    assert [file.read() for file in engine.run(make).result] == [large, large, b""]
    assert FileContent.objects.count() == 2
    assert FileChunk.objects.count() == 3


def test_async_tools_and_a_tools_own_threads_can_read(db):
    @tool(effect="read")
    async def on_the_loop(document: File) -> File:
        return File("both", document.read() + await asyncio.to_thread(document.read))

    @tool(effect="read")
    def in_a_pool(document: File) -> int:
        with ThreadPoolExecutor(1) as pool:
            return len(pool.submit(document.read).result())

    flow = workflow(name="twice")(lambda run: in_a_pool(on_the_loop(SCAN)))
    assert run(start(flow)).result == 2 * SCAN.size


def test_code_outside_a_task_cannot_read(db):
    with pytest.raises(FileUnavailable, match="only by a tool or a workflow"):
        File.from_json(INVOICE.to_json()).read()


def test_a_replay_saves_nothing_again(engine, monkeypatch):
    saves, save = [], file_contents.save
    monkeypatch.setattr(file_contents, "save", lambda new: saves.append(len(new)) or save(new))

    @tool(effect="read")
    def count(documents: list[File]) -> int:
        return len(documents)

    @workflow
    def many(run: Run) -> int:
        total = count([File(f"{number}.txt", b"%d" % number) for number in range(50)])
        run.sleep(1)
        return total

    task = engine.run(many)
    engine.advance(2)
    assert task.result == 50
    assert saves == [50]


def test_a_replay_with_other_content_waits_for_code(db):
    versions = iter([b"first", b"second"])

    @tool(effect="read")
    def look(document: File) -> None: ...

    @workflow
    def unsteady(run: Run) -> None:
        look(File("note.txt", next(versions)))
        run.wait_for("never")

    task = run(start(unsteady))
    assert nudge(task).waiting_for == "code"


def test_a_save_that_was_rolled_back_is_made_again(db):
    task = start(workflow(name="idle")(lambda run: None))

    def in_the_task():
        active_task.set(lambda: (str(task.pk), 0))
        SCAN.to_json()
        with transaction.atomic():
            INVOICE.to_json()
            transaction.set_rollback(True)
        return File.from_json(INVOICE.to_json()).read()

    assert in_thread(in_the_task).result() == INVOICE.read()


def test_a_tools_file_outlasts_an_outage(db, monkeypatch):
    failures, save = [OperationalError("the server is restarting")], file_contents.save

    def flaky_save(contents):
        if failures:
            raise failures.pop()
        save(contents)

    monkeypatch.setattr(file_contents, "save", flaky_save)
    fetch = tool(name="fetch", effect="read")(lambda: INVOICE)
    task = run(start(workflow(name="fetching")(lambda run: fetch())))
    assert task.result == INVOICE.describe()
    assert Supply.objects.get().task == task


def test_content_that_was_tampered_with_is_not_read(engine):
    stored = File.from_json(SCAN.to_json())
    FileChunk.objects.update(data=bytes(SCAN.size))
    with pytest.raises(FileUnavailable, match="does not match its SHA-256"):
        stored.read()


def test_a_plan_and_an_agent_pass_a_file_on(engine):
    @tool(effect="read")
    def fetch() -> File:
        """Get the invoice."""
        return INVOICE

    @tool(effect="read")
    def measure(document: File) -> int:
        """Count its bytes."""
        return len(document.read())

    steps = [{"id": "got", "tool": "fetch"}, {"tool": "measure", "args": {"document": "$got"}}]
    assert engine.run(plan, plan={"steps": steps}).steps[-1].output == INVOICE.size

    clerk = agent(name="clerk", model="openai:none", instructions="Measure", tools=[measure])
    engine.script(clerk, {"measure": {"document": INVOICE.describe()}}, "Done.")
    measured = [step for step in engine.run(clerk, prompt="Go").steps if step.tool == "measure"]
    assert [step.output for step in measured] == [INVOICE.size]
