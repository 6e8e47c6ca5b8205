from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Any, Protocol

from pydantic import BaseModel

from agentops.sdk import registration, registry
from agentops.sdk.durations import Duration, seconds
from agentops.sdk.errors import InvalidArguments, StepFailed, Unstorable, suggest
from agentops.sdk.questions import MAX_OPTIONS, MAX_QUESTION_CHARS
from agentops.sdk.retry import Retry
from agentops.sdk.tools import Tool
from agentops.sdk.values import UNTYPED, Codec, Json, digest, tags
from agentops.sdk.values.equality import ABSENT, same
from agentops.sdk.values.expected import UNKNOWN, Expected
from agentops.sdk.values.tags import untagged
from agentops.sdk.workflows import Workflow


@dataclass(frozen=True)
class Blocks:
    """What the `with` blocks around a call say about it."""

    reasoning: str = ""
    confidence: float | None = None
    escalating: bool = False
    optional: bool = False
    retry: Retry | None = None
    # For the console: the id of a plan's step, or a mark such as MODEL.
    label: str = ""
    planning: bool = False


@dataclass(frozen=True)
class Checkpoint:
    """A call's outcome as it is stored, with what people had to say about it."""

    # The tool that gave the outcome, which may be a fallback, and the arguments that it got.
    tool: str
    input: dict[str, Json]
    output: Json
    error: Exception | None
    is_edited: bool
    comments: list[str]
    note: str
    # The output with its tags, for handing on to another tool.
    stored_output: Json = None


@dataclass(frozen=True)
class RecordedCall:
    """A call that an earlier run made."""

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
    error: StepFailed | None = None

    @property
    def skipped(self) -> bool:
        return self.error is not None


class Engine(Protocol):
    position: int

    def upcoming(self) -> RecordedCall | None: ...
    def call(self, tool: Tool[..., Any], given: Mapping[str, Any], blocks: Blocks) -> Any: ...

    def checkpoint(
        self, tool: Tool[..., Any], given: Mapping[str, Any], blocks: Blocks
    ) -> Checkpoint: ...

    def is_next_recorded(self, tool: Tool[..., Any], given: Mapping[str, Any]) -> bool: ...

    def tool(self, name: str) -> Tool[..., Any]: ...

    def perform(self, method: str, what: dict[str, Json], **settings: Json) -> Json:
        """A step of the engine's own. Replays must repeat `what`; the first `settings` stay."""

    def spawn(self, workflow: Workflow, given: Mapping[str, Any]) -> str: ...

    def join(self, children: list[Child], at_least: int, timeout: float | None) -> None: ...

    def previous(self) -> Any: ...


class Run:
    """A workflow's handle on its own task."""

    def __init__(self, engine: Engine, task_id: str) -> None:
        self.task_id = task_id
        # Why the result is less than was asked for: a note, or a failure that was got round.
        self.shortfalls: list[str | StepFailed] = []
        self._engine = engine
        self.blocks = Blocks()

    @property
    def previous(self) -> Any:
        """In a scheduled task, the result of the schedule's last completed one. Otherwise None."""
        return self._engine.previous()

    @property
    def upcoming(self) -> RecordedCall | None:
        """The call that a replay has to make next, for code that must leave the past alone."""
        return self._engine.upcoming()

    @property
    def position(self) -> int:
        """That of the latest call."""
        return self._engine.position

    def is_next_recorded(self, tool: Tool[..., Any], arguments: Mapping[str, Any]) -> bool:
        """Return whether an earlier run made this same call at this point."""
        return self._engine.is_next_recorded(tool, arguments)

    def call(self, tool: Tool[..., Any], arguments: Mapping[str, Any]) -> Any:
        """The same as `tool(**arguments)`."""
        tool.signature.check_from_python(arguments)
        return self._engine.call(tool, arguments, self.blocks)

    def checkpoint(self, tool: Tool[..., Any], arguments: Mapping[str, Any]) -> Checkpoint:
        """The same call, for code that works with JSON. A failure is returned, and not raised."""
        tool.signature.check_from_outside(arguments)
        call = self._engine.checkpoint(tool, arguments, self.blocks)
        source = next((each for each in tool.fallbacks if each.name == call.tool), tool)
        output = source.signature.plain_result(call.output)
        return replace(call, input=untagged(call.input), output=output, stored_output=call.output)

    def tool(self, name: str) -> Tool[..., Any]:
        """The tool of this name. If this worker has none, the task waits for `code`."""
        return self._engine.tool(name)

    def note(self, text: str) -> None:
        """Leave a line in the task's timeline and trail."""
        self._engine.perform("note", {}, text=str(text)[:MAX_QUESTION_CHARS])

    def escalate(self, problem: str) -> Json:
        """Put a problem to an operator. Returns what they supply, or None for "try again"."""
        return self._engine.perform("escalate", {}, problem=str(problem)[:MAX_QUESTION_CHARS])

    def now(self) -> datetime:
        """The time, kept as a checkpoint so that every replay sees the same one."""
        return datetime.fromisoformat(self._engine.perform("now", {}))

    def sleep(self, duration: Duration) -> None:
        """Wait without holding a worker. A duration under zero has already passed."""
        self._engine.perform("sleep", {}, seconds=_wait(duration, "sleep"))

    def wait_for(self, event: str, *, timeout: Duration | None = None) -> Json:
        """The payload of the next event of this name that is sent to the task. Raises Expired."""
        registration.require_name(event)
        return self._engine.perform("wait_for", {"event": event}, timeout=_timeout(timeout))

    def ask(
        self, question: str, *, options: Iterable[Any] = (), timeout: Duration | None = None
    ) -> Any:
        """A person's answer: one of the options, or their amendment of one. Raises Expired."""
        if not isinstance(question, str) or not 0 < len(question.strip()) <= MAX_QUESTION_CHARS:
            raise InvalidArguments(f"A question is text of 1 to {MAX_QUESTION_CHARS:,} characters.")
        if isinstance(options, str) or len(listed := list(options or ())) > MAX_OPTIONS:
            raise InvalidArguments(f"options is a list of up to {MAX_OPTIONS} answers.")
        asked, encoded = question, [UNTYPED.encode(each) for each in listed]
        shown = _told_apart(listed, encoded)
        while True:
            what = {"question": asked, "options": encoded}
            answer = self._engine.perform("ask", what, options=shown, timeout=_timeout(timeout))
            try:
                return _like(listed, shown, answer)
            except Unstorable as error:
                # Only the workflow has the options' type, so only now can the slip be seen.
                asked = f"{question} (The last answer could not be used: {error}.)"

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
        return Child(self._engine.spawn(workflow, input or {}), workflow.name)

    def join(
        self, children: Iterable[Child], *, at_least: int = 1, timeout: Duration | None = None
    ) -> list[Any]:
        """The children's results, with None for each that did not complete.

        Those still open at the timeout are cancelled. Fewer than `at_least` raises StepFailed.
        """
        children = list(children)
        if not all(isinstance(child, Child) for child in children):
            raise InvalidArguments("join takes a list of what spawn returned.")
        if children:
            self._engine.join(children, at_least, _timeout(timeout))
        return [child.result for child in children]

    def commit(self) -> None:
        """Keep all that has been done so far, whatever happens later."""
        self._engine.perform("commit", {})

    def degrade(self, note: str) -> None:
        """Mark the task's result as less than was asked for."""
        self.shortfalls.append(str(note))

    def because(
        self, reason: str, *, confidence: float | None = None
    ) -> AbstractContextManager[None]:
        """Explain the calls in this block. A low confidence sends them to a person."""
        if confidence is not None and not 0 <= confidence <= 1:
            raise ValueError(f"confidence must be from 0 to 1; got {confidence!r}.")
        # An inner explanation must not hide the doubt of an outer one.
        stated = [float(c) for c in (confidence, self.blocks.confidence) if c is not None]
        return self.within(reasoning=str(reason), confidence=min(stated, default=None))

    def escalating(self) -> AbstractContextManager[None]:
        """A call in this block that has nothing left to try goes to an operator."""
        return self.within(escalating=True, optional=False)

    def retrying(self, retry: Retry) -> AbstractContextManager[None]:
        """The calls in this block are retried like this, whatever their tools say."""
        if not isinstance(retry, Retry):
            raise InvalidArguments(f"retrying takes a Retry; got {retry!r}.")
        return self.within(retry=retry)

    @contextmanager
    def optional(self, label: str) -> Iterator[OptionalBlock]:
        """If a call in this block fails, skip the rest of it and go on, degraded."""
        block = OptionalBlock()
        try:
            with self.within(escalating=False, optional=True):
                yield block
        except StepFailed as error:
            block.error = error
            if error in self.shortfalls:
                self.shortfalls.remove(error)
            self.degrade(f"{label}: {error}")

    @contextmanager
    def within(self, **changes: Any) -> Iterator[None]:
        """The calls in this block have these `Blocks`."""
        outer = self.blocks
        self.blocks = replace(outer, **changes)
        try:
            yield
        finally:
            self.blocks = outer


def _told_apart(options: list[Any], encoded: list[Json]) -> list[Json]:
    """Return the options' JSON, with tags where it would mislead the person who answers.

    That is so if different options have the same JSON, or if a field is missing from it.
    """
    digests, shown = [digest(each) for each in encoded], []
    for option, plain, own in zip(options, encoded, digests, strict=True):
        twins = [other for other, its in zip(options, digests, strict=True) if its == own]
        is_ambiguous = not all(same(option, twin, UNKNOWN) for twin in twins if twin is not option)
        if is_ambiguous:
            shown.append(tags.write(option, ABSENT, ABSENT, Expected(type(option), exact=True)))
        else:
            shown.append(_with_hidden_fields(option, plain))
    return shown


def _with_hidden_fields(option: Any, plain: Json) -> Json:
    # An option that cannot be stored can still be picked, because the workflow has the object.
    with suppress(Unstorable):
        stored = Codec(type(option)).store(option) if isinstance(option, BaseModel) else plain
        return stored if untagged(stored, with_hidden=True) != untagged(stored) else plain
    return plain


def _like(options: list[Any], shown: list[Json], answer: Json) -> Any:
    """The answer as the type of the options, so that one picked from Money is Money."""
    # A question that was stored without tags is answered without them.
    for forms in (shown, map(UNTYPED.encode, options)):
        for option, form in zip(options, forms, strict=True):
            if digest(form) == digest(answer):
                return option
    kinds = {type(option) for option in options}
    if len(kinds) != 1 or kinds <= {str, int, float, bool, list, dict}:
        return answer
    return Codec(kinds.pop()).decode(answer)


def _timeout(duration: Duration | None) -> float | None:
    return None if duration is None else _wait(duration, "timeout")


def _wait(duration: Duration, option: str) -> float:
    # A wait is often the difference of two times.
    if isinstance(duration, timedelta):
        duration = duration.total_seconds()
    if isinstance(duration, int | float) and duration < 0:
        return 0
    return seconds(duration, option)
