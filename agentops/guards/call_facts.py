"""All that the gate knows of a call."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from decimal import Decimal
from functools import cached_property, lru_cache
from typing import Any
from uuid import UUID

from django.db.models import QuerySet

from agentops.guards.coding import paths, shell
from agentops.guards.declared_amounts import UnreadableAmount
from agentops.guards.declared_tools import coding_kind
from agentops.guards.models import Use
from agentops.guards.policy.conditions import Undecidable
from agentops.sdk.money import Money
from agentops.sdk.tools import Tool
from agentops.sdk.values import Json, digest
from agentops.sdk.values.tags import untagged
from agentops.tasks.errors import text_of
from agentops.tasks.models import Step, Task
from audit.text import folded, storable
from audit.visibility import Visibility

# A tool with **arguments may be given any number.
MAX_ARGUMENTS_MARKED = 50


def other_uses(key: str, dry_run_of: UUID | None, as_of: datetime | None) -> QuerySet[Use]:
    """Return the uses of every step but the one with this idempotency key."""
    uses = Use.objects.exclude(key=key)
    if dry_run_of:
        # Otherwise the original's payment would make its own payee a known one, and count twice.
        uses = uses.exclude(task=dry_run_of)
    return uses.filter(at__lt=as_of) if as_of else uses


@dataclass
class CallFacts:
    """One call as rules and limits see it: its amount, category, arguments and marks.

    A mark is the digest of one value of the call, such as its payee. Uses store marks in place of
    the values, so that limits and `first_seen` can compare calls without keeping their arguments.
    """

    task: Task
    step: Step
    tool: Tool[..., Any]
    # The preview of a policy sets this, to judge a past call by the uses that there were then.
    as_of: datetime | None = None
    # The limits that the gate has summed. The lines of a batch share this, to sum each only once.
    limit_sums: dict[str, Decimal] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.amount: Money | None = None
        self.amount_error = ""
        try:
            self.amount = self.tool.amount_of(self.step.input)
        except UnreadableAmount as error:
            self.amount_error = text_of(error)
        except Exception as error:  # The app's own function; an unknown amount is never small.
            self.amount_error = type(error).__name__

    def with_amount(self, amount: Money) -> "CallFacts":
        """Return the facts of the same call, as if it moved this much."""
        other = replace(self)
        other.amount = amount
        return other

    @cached_property
    def arguments(self) -> dict[str, Json]:
        """The arguments as plain JSON, with the values that the tool will get."""
        arguments: dict[str, Json] = untagged(self.step.input, with_hidden=True)
        return arguments

    @property
    def coding_kind(self) -> str | None:
        return coding_kind(self.tool)

    @cached_property
    def command_line(self) -> shell.CommandLine | None:
        """The parsed command of a coding agent's shell tool. None for any other tool."""
        if self.coding_kind != "shell":
            return None
        return shell.parse_in(str(self.task.metadata.get("cwd", "")), self.arguments.get("command"))

    @cached_property
    def paths(self) -> list[str]:
        """The files that a coding agent's call names, unless it is a shell command."""
        if self.coding_kind in (None, "shell"):
            return []
        return paths.resolved(self.arguments, self.task.metadata)

    @property
    def category(self) -> str:
        """The tool's category, or "read" if it has no effect."""
        return "read" if self.tool.effect == "read" else self.tool.category

    @property
    def others(self) -> QuerySet[Use]:
        """The uses of every other step."""
        return other_uses(self.step.idempotency_key, self.task.dry_run_of_id, self.as_of)

    @property
    def known(self) -> QuerySet[Use]:
        """The `others` that the task's team may know of. Only limits count those of other teams."""
        return self.others.filter(Visibility.of(self.task.team).condition())

    def value(self, path: str) -> Json:
        """Return the value of "workflow", "team", "user", or an argument such as "args.to".

        Raises Undecidable if the call has no such argument.
        """
        task = self.task
        # The user is the submitter, because a submitter could name anyone as `on_behalf_of`.
        of_task = {"workflow": task.workflow, "team": task.team, "user": task.submitted_by_id}
        value: Json = {"args": self.arguments} | of_task
        for key in path.split("."):
            if not isinstance(value, dict) or key not in value:
                raise Undecidable(f"there is no {path}")
            value = value[key]
        return value

    def exact_mark(self, path: str) -> dict[str, str]:
        """Return the mark that `first_seen` compares, for which any difference counts."""
        return {self.exact_mark_name(path): _exact_digest(self.value(path))}

    @staticmethod
    def exact_mark_name(path: str) -> str:
        """Return the key under which a use has its `exact_mark` of this path."""
        return f"={storable(path)}"

    def loose_mark(self, path: str) -> dict[str, str]:
        """Return the mark that limits compare, which ignores case and outer spaces.

        A limit by customer must not start afresh for "c-17 " after "C-17".
        """
        return {self.loose_mark_name(path): _loose_digest(self.value(path))}

    @staticmethod
    def loose_mark_name(path: str) -> str:
        """Return the key under which a use has its `loose_mark` of this path."""
        return f"~{storable(path)}"

    def marks(self, named: Iterable[str]) -> dict[str, str]:
        """Return both marks of the `named` paths, and of each argument and its fields.

        Arguments are marked even if the policy does not name them, because a later version may.
        """
        arguments = [f"args.{name}" for name in self.arguments]
        for name, value in self.arguments.items():
            if isinstance(value, dict):
                arguments += [f"args.{name}.{key}" for key in value]
        marks = dict(_marks_of_task(self.task.workflow, self.task.team, self.task.submitted_by_id))
        for path in {*arguments[:MAX_ARGUMENTS_MARKED], *named}:
            with suppress(Undecidable):
                marks |= _both_marks(path, self.value(path))
        return marks

    @cached_property
    def variables(self) -> dict[str, Callable[[], Json]]:
        """What a rule's `when` may name."""
        task, amount = self.task, self.amount
        return {
            "args": lambda: self.arguments,
            "tool": lambda: self.tool.name,
            "workflow": lambda: task.workflow,
            "team": lambda: task.team,
            "category": lambda: self.category,
            "amount": lambda: float(amount.amount) if amount else None,
            "currency": lambda: amount.currency if amount else None,
            "confidence": lambda: self.step.confidence,
            "metadata": lambda: task.metadata,
            "user": lambda: str(task.submitted_by or ""),
            "commands": lambda: [
                [word.text for word in command]
                for command in (self.command_line.commands if self.command_line else ())
            ],
            "paths": lambda: self.paths,
        }


@lru_cache(maxsize=1000)
def _marks_of_task(workflow: str, team: str, user: int | None) -> Mapping[str, str]:
    return _both_marks("workflow", workflow) | _both_marks("team", team) | _both_marks("user", user)


def _both_marks(path: str, value: Json) -> dict[str, str]:
    return {
        CallFacts.exact_mark_name(path): _exact_digest(value),
        CallFacts.loose_mark_name(path): _loose_digest(value),
    }


def _exact_digest(value: Json) -> str:
    return digest(value)[:32]


def _loose_digest(value: Json) -> str:
    return _exact_digest(value if isinstance(value, dict | list) else folded(str(value)).strip())
