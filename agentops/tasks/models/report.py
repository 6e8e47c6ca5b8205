"""The shape of a final task's report, and the column that stores it."""

import json
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NotRequired, TypedDict

from django.db import models

from agentops.sdk.values import Json
from agentops.tasks import errors, wording  # noqa: F401 - Stored codes are looked up in them.
from audit import messages

# The keys of an entry that may hold a message.
SENTENCES = ("summary", "note", "why")


class ReportEntry(TypedDict):
    """One call. The entry for "the rest" of an unfinished task has no step and no tool."""

    task: str
    step: int | None
    tool: str | None
    summary: str
    # In `done`: where its result came from, or why a rollback left it.
    note: NotRequired[str | None]
    # In `not_done`.
    why: NotRequired[str]
    # In `results`.
    output: NotRequired[Json]


class Report(TypedDict):
    """What a final task did, what it did not do and why, and what a person can do next."""

    done: list[ReportEntry]
    undone: list[ReportEntry]
    not_done: list[ReportEntry]
    degraded: list[str]
    # What the task has spent on models, if it asked any.
    usage: dict[str, Json] | None
    results: list[ReportEntry]
    next: list[str]


if TYPE_CHECKING:
    TypedField = models.Field[Report | None, Report | None]
else:
    TypedField = models.Field


class ReportField(TypedField):
    """A report as JSON text, in which each of our own sentences is a code with its values."""

    empty_strings_allowed = False

    def get_internal_type(self) -> str:
        return "TextField"

    def get_prep_value(self, value: Report | None) -> str:
        return json.dumps(_with_messages(value, messages.to_json) if value else value)

    def from_db_value(self, value: str, *_: object) -> Any:
        stored = json.loads(value)
        return _with_messages(stored, messages.from_json) if stored else stored


def _with_messages(report: Any, convert: Callable[[Any], Any]) -> Any:
    """Return a copy of the report, with `convert` applied wherever it may have a message."""
    converted = {part: list(map(convert, report[part])) for part in ("degraded", "next")}
    for part in ("done", "undone", "not_done", "results"):
        converted[part] = [
            entry | {key: convert(entry[key]) for key in SENTENCES if entry.get(key)}
            for entry in report[part]
        ]
    return report | converted
