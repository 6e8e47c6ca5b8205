"""`Run`, the first argument of every workflow: all that a workflow can ask of the engine.

It only checks its arguments and hands them to the engine, which agentops/engine/replay.py
implements. Its methods are of three kinds:

- Calls of tools. `Tool.__call__` comes to `Run.call`, and `batch` makes many with one review.
- Steps that call no tool, such as `sleep`, `ask` and `spawn`. They are checkpointed too.
- `with` blocks, such as `because` and `optional`. They make no step. They change the `Blocks`
  that go with each call inside them.
"""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Any, NoReturn, Protocol

from agentops.sdk import batches, registration, registry
from agentops.sdk.batches import DEFAULT_AT_ONCE, LineResult, ProposedBatch
from agentops.sdk.durations import Duration, seconds
from agentops.sdk.errors import InvalidArguments, StepFailed, Unstorable, suggest
from agentops.sdk.files import File, as_evidence
from agentops.sdk.progress import Progress
from agentops.sdk.questions import MAX_QUESTION_CHARS, Choices, mistake_in_who, require_question
from agentops.sdk.retry import Retry
from agentops.sdk.tools import Tool
from agentops.sdk.values import Json
from agentops.sdk.values.tags import untagged
from agentops.sdk.workflows import Workflow


@dataclass(frozen=True)
class Blocks:
    """What the `with` blocks around a call say about it."""

    # From `because`.
    reasoning: str = ""
    confidence: float | None = None
    # The JSON of each file that reviewers are shown.
    evidence: tuple[Json, ...] = ()
    # From `escalating`, `optional` and `retrying`.
    escalating: bool = False
    optional: bool = False
    retry: Retry | None = None
    # For the console: the id of a plan's step, or MODEL_LABEL.
    label: str = ""
    # True while an agent's model writes its plan.
    planning: bool = False


@dataclass(frozen=True)
class Checkpoint:
    """A call's outcome as it is stored, with what people had to say about it."""

    # The tool that gave the outcome, which may be a fallback, and the arguments that it got.
    tool: str
    input: dict[str, Json]
    output: Json
    error: Exception | None
    # Whether a reviewer changed the arguments, and what reviewers wrote.
    is_edited: bool
    comments: list[str]
    note: str
    # The output with its tags, for handing on to another tool.
    stored_output: Json = None

    def as_plain(self, output: Json) -> "Checkpoint":
        """Return it without tags, for a model or a plan to read. `output` is without them."""
        return replace(self, input=untagged(self.input), output=output, stored_output=self.output)


@dataclass(frozen=True)
class RecordedCall:
    """A call that an earlier execution of the task made."""

    tool: str
    is_finished: bool


@dataclass
class Child:
    """A task that this one spawned. `join` fills in its result or its error."""

    id: str
    workflow: str
    result: Any = None
    error: str | None = None


@dataclass
class OptionalBlock:
    """What `with run.optional(...) as block` gives. It says whether a call in it failed."""

    label: str
    error: StepFailed | None = None

    @property
    def skipped(self) -> bool:
        return self.error is not None


class Engine(Protocol):
    """What `Run` needs of the engine. It is a protocol so that the SDK imports no Django."""

    position: int

    def call(self, tool: Tool[..., Any], given: Mapping[str, Any], blocks: Blocks) -> Any: ...
    def checkpoint(
        self, tool: Tool[..., Any], given: Mapping[str, Any], blocks: Blocks
    ) -> Checkpoint: ...
    def batch(self, proposed: ProposedBatch, blocks: Blocks) -> list[LineResult]: ...
    def tool(self, name: str) -> Tool[..., Any]: ...
    def spawn(self, workflow: Workflow, given: Mapping[str, Any]) -> str: ...
    def join(self, children: list[Child], at_least: int, timeout: float | None) -> None: ...
    def continue_as_new(self, given: Mapping[str, Any]) -> NoReturn: ...
    def patched(self, name: str) -> bool: ...
    def progress(self, said: Progress) -> None: ...
    def previous(self) -> Any: ...
    def upcoming(self) -> RecordedCall | None: ...
    def is_next_recorded(self, tool: Tool[..., Any], given: Mapping[str, Any]) -> bool: ...

    def perform(self, method: str, what: dict[str, Json], **settings: Json) -> Json:
        """Make a step that calls no tool, and return its result.

        A replay must give the same `what`. Its `settings` may differ, and the first ones are kept.
        """


class Run:
    """A workflow's handle on its own task."""

    def __init__(self, engine: Engine, task_id: str, overrides: Mapping[str, str]) -> None:
        self._engine = engine
        self.task_id = task_id
        # The `instructions` and `model` that a rerun of an agent has in place of its own.
        self.overrides = overrides
        self.blocks = Blocks()
        # Why the result is less than was asked for: notes, caught failures and skipped blocks.
        self.shortfalls: list[str | StepFailed | OptionalBlock] = []

    # Calls of tools

    def call(self, tool: Tool[..., Any], arguments: Mapping[str, Any]) -> Any:
        """Call a tool and return its result. This is what `tool(**arguments)` does."""
        tool.signature.check_from_python(arguments)
        return self._engine.call(tool, arguments, self.blocks)

    def checkpoint(self, tool: Tool[..., Any], arguments: Mapping[str, Any]) -> Checkpoint:
        """Call a tool with JSON, and return its outcome as JSON. Agents and plans use this.

        A failure is not raised, but returned in `Checkpoint.error`.
        """
        tool.signature.check_from_outside(arguments)
        stored = self._engine.checkpoint(tool, arguments, self.blocks)
        fallbacks_used = (fallback for fallback in tool.fallbacks if fallback.name == stored.tool)
        tool_used = next(fallbacks_used, tool)
        return stored.as_plain(tool_used.signature.plain_result(stored.output))

    def batch(
        self,
        tool: Tool[..., Any],
        lines: Iterable[Mapping[str, Any]],
        *,
        title: str | None = None,
        evidence: Iterable[Iterable[File]] | None = None,
        at_once: int = DEFAULT_AT_ONCE,
    ) -> list[LineResult]:
        """Call a tool once for each line of arguments, after one review of them all.

        Returns what became of each line, in order. A line that fails raises nothing, and stops no
        other. `evidence` has the files to show with each line. Raises InvalidArguments, and starts
        nothing, if any line does not fit the tool.
        """
        proposed = batches.propose(tool, lines, title, evidence, at_once)
        return self._engine.batch(proposed, self.blocks) if proposed.lines else []

    def tool(self, name: str) -> Tool[..., Any]:
        """Return the tool of this name. If this worker has none, the task waits for new code."""
        return self._engine.tool(name)

    # Steps that call no tool

    def now(self) -> datetime:
        """Return the time. It is kept as a checkpoint, so every replay sees the same one."""
        return datetime.fromisoformat(self._engine.perform("now", {}))

    def note(self, text: str) -> None:
        """Leave a line in the task's timeline and trail."""
        self._engine.perform("note", {}, text=_shortened(text))

    def sleep(self, duration: Duration) -> None:
        """Wait without holding a worker. A duration under zero has already passed."""
        self._engine.perform("sleep", {}, seconds=_wait_seconds(duration, "sleep"))

    def wait_for(self, event: str, *, timeout: Duration | None = None) -> Json:
        """Wait until an event of this name is sent to the task, and return its payload.

        Raises Expired at the timeout.
        """
        registration.require_name(event)
        return self._engine.perform("wait_for", {"event": event}, timeout=_timeout_seconds(timeout))

    def ask(
        self,
        question: str,
        *,
        options: Iterable[Any] = (),
        timeout: Duration | None = None,
        who: str | None = None,
    ) -> Any:
        """Ask a person, and return their answer: one of the options, or an amendment of one.

        `who` is "submitter" or the name of a group. Without it, any reviewer or maker may answer.
        Raises Expired at the timeout.
        """
        require_question(question)
        if mistake := mistake_in_who(who):
            raise InvalidArguments(f"who {mistake}")
        choices = Choices(options)
        text = question
        while True:
            answer = self._engine.perform(
                "ask",
                {"question": text, "options": choices.plain},
                options=choices.shown,
                timeout=_timeout_seconds(timeout),
                **({"who": who} if who else {}),
            )
            try:
                return choices.read_answer(answer)
            except Unstorable as error:
                # The console does not know the options' type, so it could not refuse this answer.
                text = f"{question} (The last answer could not be used: {error}.)"

    def escalate(self, problem: str) -> Json:
        """Put a problem to an operator. Return what they supply, or None for "try again"."""
        return self._engine.perform("escalate", {}, problem=_shortened(problem))

    def spawn(self, workflow: Workflow | str, input: Mapping[str, Any] | None = None) -> Child:
        """Start a child task. It runs beside this one, and need not be joined."""
        if isinstance(workflow, str):
            if workflow not in registry.workflows:
                hint = suggest(workflow, registry.workflows)
                raise InvalidArguments(f"There is no workflow {workflow!r}. {hint}")
            workflow = registry.workflows[workflow]
        if not isinstance(workflow, Workflow):
            raise InvalidArguments(f"spawn takes a workflow; got {workflow!r}.")
        workflow.signature.check_from_python(input or {})
        task_id = self._engine.spawn(workflow, input or {})
        return Child(task_id, workflow.name)

    def join(
        self, children: Iterable[Child], *, at_least: int = 1, timeout: Duration | None = None
    ) -> list[Any]:
        """Wait for the children and return their results, with None for any that did not complete.

        Those still open at the timeout are cancelled. Raises StepFailed if fewer than `at_least`
        completed.
        """
        children = list(children)
        if not all(isinstance(child, Child) for child in children):
            raise InvalidArguments("join takes a list of what spawn returned.")
        if children:
            self._engine.join(children, at_least, _timeout_seconds(timeout))
        return [child.result for child in children]

    def commit(self) -> None:
        """Keep all that has been done so far. A later failure or cancel does not undo it."""
        self._engine.perform("commit", {})

    def patched(self, name: str) -> bool:
        """Return True, unless the task had passed this point before the code had this call.

        So old and new tasks can share one function. A task gets one answer for each name.
        """
        registration.require_name(name)
        return self._engine.patched(name)

    # `with` blocks

    def because(
        self, reason: str, *, confidence: float | None = None, evidence: Iterable[File] = ()
    ) -> AbstractContextManager[None]:
        """Explain the calls in this block. A low confidence sends them to a person.

        Their reviewers are shown the files in `evidence`, after those of any outer block.
        """
        if confidence is not None and not 0 <= confidence <= 1:
            raise ValueError(f"confidence must be from 0 to 1; got {confidence!r}.")
        # The lowest one counts, so that an inner block cannot hide the doubt of an outer one.
        stated = [
            float(level) for level in (confidence, self.blocks.confidence) if level is not None
        ]
        files = [file.to_json() for file in as_evidence(evidence)]
        return self.within(
            reasoning=str(reason),
            confidence=min(stated, default=None),
            evidence=(*self.blocks.evidence, *files),
        )

    def escalating(self) -> AbstractContextManager[None]:
        """Send a call in this block to an operator when it has nothing left to try."""
        return self.within(escalating=True, optional=False)

    def retrying(self, retry: Retry) -> AbstractContextManager[None]:
        """Retry the calls in this block like this, whatever their tools say."""
        if not isinstance(retry, Retry):
            raise InvalidArguments(f"retrying takes a Retry; got {retry!r}.")
        return self.within(retry=retry)

    @contextmanager
    def optional(self, label: str) -> Iterator[OptionalBlock]:
        """Skip the rest of this block if a call in it fails, and go on with a degraded result."""
        block = OptionalBlock(label)
        try:
            with self.within(escalating=False, optional=True):
                yield block
        except StepFailed as error:
            block.error = error
            # The engine has listed the failure. It is listed once, with the block's label.
            if error in self.shortfalls:
                self.shortfalls.remove(error)
            self.shortfalls.append(block)

    @contextmanager
    def within(self, **changes: Any) -> Iterator[None]:
        """Change these fields of `Blocks` for the calls in this block."""
        outer = self.blocks
        self.blocks = replace(outer, **changes)
        try:
            yield
        finally:
            self.blocks = outer

    # The state of the task

    def continue_as_new(self, /, **input: Any) -> NoReturn:
        """Complete this task, and start a new one of its workflow with these arguments.

        The new task has no steps yet, and so a whole budget of them. It never undoes what this one
        has done. Raises InvalidArguments, and starts nothing, if the arguments do not fit.
        """
        self._engine.continue_as_new(input)

    def progress(self, text: str, done: float | None = None, total: float | None = None) -> None:
        """Say how far the task is, on its page and in its stream. This makes no step."""
        self._engine.progress(Progress.of(text, done, total))

    def degrade(self, note: str) -> None:
        """Mark the task's result as less than was asked for."""
        self.shortfalls.append(note if isinstance(note, str) else str(note))

    @property
    def previous(self) -> Any:
        """In a scheduled task, the result of the schedule's last completed one. Otherwise None."""
        return self._engine.previous()

    @property
    def position(self) -> int:
        """The position of the latest call among the task's steps."""
        return self._engine.position

    @property
    def upcoming(self) -> RecordedCall | None:
        """The call that this replay has to make next, or None once it has made them all."""
        return self._engine.upcoming()

    def is_next_recorded(self, tool: Tool[..., Any], arguments: Mapping[str, Any]) -> bool:
        """Return whether an earlier execution made this same call at this point."""
        return self._engine.is_next_recorded(tool, arguments)


def _timeout_seconds(timeout: Duration | None) -> float | None:
    return None if timeout is None else _wait_seconds(timeout, "timeout")


def _shortened(text: object) -> str:
    # Slicing would turn one of the engine's own sentences into text that cannot be translated.
    if isinstance(text, str) and len(text) <= MAX_QUESTION_CHARS:
        return text
    return str(text)[:MAX_QUESTION_CHARS]


def _wait_seconds(duration: Duration, option: str) -> float:
    if isinstance(duration, timedelta):
        duration = duration.total_seconds()
    # A wait is often the difference of two times, so one under zero is no mistake.
    if isinstance(duration, int | float) and duration < 0:
        return 0
    return seconds(duration, option)
