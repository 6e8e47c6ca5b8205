"""Stores a new batch with its lines, and lists them in the trail."""

import json
from collections.abc import Iterator
from dataclasses import asdict

from agentops.engine import steps
from agentops.engine.batches import events
from agentops.engine.execution import Execution
from agentops.guards import line_flags
from agentops.guards.call_facts import CallFacts
from agentops.sdk import files
from agentops.sdk.batches import Arguments, ProposedBatch
from agentops.sdk.durations import seconds
from agentops.sdk.retry import Retry
from agentops.sdk.run import Blocks
from agentops.sdk.values import Json, digest
from agentops.tasks import audit_events
from agentops.tasks.audit_events import EventBody
from agentops.tasks.models import Batch, Line, Step, Task
from agentops.tasks.submit import related_task
from audit.redact import MASK
from audit.text import folded, keys_and_values

ROWS_PER_INSERT = 500
# The driver holds several copies of a statement in memory.
MAX_INSERT_BYTES = 2 * 1024 * 1024
MAX_LINES_PER_EVENT = 200
MAX_EVENT_BYTES = 200_000
MAX_SEARCH_CHARS = 2000


def create(
    execution: Execution,
    step: Step,
    proposed: ProposedBatch,
    inputs: list[Arguments],
    blocks: Blocks,
) -> None:
    """Store the new step, with a line for each of the validated inputs."""
    task, tool = execution.task, proposed.tool
    batch = Batch(task=task, position=step.position, tool=tool.name, title=proposed.title)
    batch.at_once, batch.blocks = proposed.at_once, _blocks_as_json(blocks)
    batch.has_amounts = tool.amount is not None
    files.save(file for of_line in proposed.evidence for file in of_line)
    # All of this takes seconds for a large batch, so it is done before the task is locked.
    lines, listed = [], []
    audit_events.secrets_of(task).update(audit_events.secrets_in_value(task, inputs))
    quoted = _QuotedSecrets(task, blocks.reasoning)
    for number, (input, evidence) in enumerate(zip(inputs, proposed.evidence, strict=True), 1):
        line = Line(batch=batch, number=number, evidence=[file.describe() for file in evidence])
        call = step_for(batch, line)
        steps.set_call(call, tool, input)
        facts = CallFacts(task, call, tool)
        set_call(line, facts)
        line.secrets = quoted.by(input)
        batch.has_secret_amounts |= call.amount == MASK
        lines.append((line, facts))
        listed.append(_for_the_trail(batch, line, call))
    line_flags.compare(batch, lines)

    step.effect, step.summary = "read", batch.title
    step.reasoning, step.confidence = blocks.reasoning, blocks.confidence
    step.evidence = list(blocks.evidence)
    largest = max((len(json.dumps(input)) for input in inputs), default=1)
    rows_per_insert = max(min(MAX_INSERT_BYTES // largest, ROWS_PER_INSERT), 1)
    with execution.lock_or_requeue() as locked:
        audit_events.store_secrets(locked)
        steps.save(step)
        batch.save(force_insert=True)
        Line.objects.bulk_create([line for line, _ in lines], rows_per_insert)
        for entries in _in_portions(listed):
            events.record(batch, "batch.lines_listed", {"lines": entries})


def set_call(line: Line, facts: CallFacts) -> None:
    """Set what the line will run, with all that follows from that."""
    line.args, line.summary = facts.step.input, facts.step.summary
    line.digest = digest([facts.tool.name, line.args, line.evidence])
    money = facts.amount
    line.amount, line.currency = (money.amount, money.currency) if money else (None, "")
    values = keys_and_values(list(facts.arguments.values()))
    words = [str(money or ""), *(file["name"] for file in line.evidence), line.summary, *values]
    line.search = folded("\n".join(words))[:MAX_SEARCH_CHARS]


def step_for(batch: Batch, line: Line) -> Step:
    """Return an unsaved step like the one that the line's task will make, still without a call."""
    blocks = blocks_of(batch, line)
    return Step(
        position=1,
        tool=batch.tool,
        reasoning=blocks.reasoning,
        confidence=blocks.confidence,
        evidence=list(blocks.evidence),
    )


def task_for(batch: Batch, line: Line) -> Task:
    """Return the unsaved task that makes the line's call."""
    parent = batch.task
    return related_task(
        parent,
        workflow=parent.workflow,
        input=line.args,
        title=line.summary,
        parent_id=parent.pk,
        lineage={parent.workflow: str(parent.pk)} | parent.lineage,
        spawned_at=batch.position,
        line_number=line.number,
        known_secrets=line.secrets,
    )


def blocks_of(batch: Batch, line: Line) -> Blocks:
    """Return what the `with` blocks around the batch say of one of its lines."""
    retry = Retry(**batch.blocks["retry"]) if batch.blocks["retry"] else None
    evidence = (*line.evidence, *batch.blocks["evidence"])
    return Blocks(**batch.blocks | {"retry": retry, "evidence": evidence})


def _blocks_as_json(blocks: Blocks) -> dict[str, Json]:
    retry = blocks.retry and asdict(blocks.retry) | {"delay": seconds(blocks.retry.delay, "delay")}
    kept = ("reasoning", "confidence", "evidence", "escalating")
    return {name: getattr(blocks, name) for name in kept} | {"retry": retry}


def _for_the_trail(batch: Batch, line: Line, call: Step) -> EventBody:
    """Return the line as the events of its own task would have it."""
    task = task_for(batch, line)
    audit_events.collect_secrets(task, [])
    body = audit_events.redacted(task, steps.event_body(call))
    kept = {name: body[name] for name in ("summary", "input", "amount") if name in body}
    files_shown = {"evidence": line.evidence} if line.evidence else {}
    return {"line": line.number, "digest": line.digest} | kept | files_shown


def _in_portions(entries: list[EventBody]) -> Iterator[list[EventBody]]:
    portion: list[EventBody] = []
    size = 0
    for entry in entries:
        portion.append(entry)
        size += len(json.dumps(entry))
        if len(portion) == MAX_LINES_PER_EVENT or size >= MAX_EVENT_BYTES:
            yield portion
            portion, size = [], 0
    if portion:
        yield portion


class _QuotedSecrets:
    """Finds which of a parent's secrets a line quotes.

    Any other child is given them all. But each line may bring one of its own, and 10,000 tasks
    cannot each have 10,000 secrets.
    """

    def __init__(self, parent: Task, reasoning: str) -> None:
        self._parent, self._all = parent, audit_events.secrets_of(parent)
        self._lengths = set(map(len, self._all))
        self._in_reasoning = self._found_in(reasoning)

    def by(self, input: Arguments) -> list[str]:
        text = "\n".join(keys_and_values(input))
        own = audit_events.secrets_in_value(self._parent, input) if self._all else ()
        # Its own task masks whatever is under a secret name, and needs no help with that.
        quoted = {each for each in self._found_in(text) if text.count(each) > (each in own)}
        return sorted(quoted | self._in_reasoning)

    def _found_in(self, text: str) -> set[str]:
        # Looking for each secret in each line would grow as the square of the lines.
        pieces = (text[at : at + n] for n in self._lengths for at in range(len(text) - n + 1))
        return self._all.intersection(pieces)
