"""Puts the engine's notes, reasons and errors into the words of someone who has not read the code.

The stored texts stay as they are, because the API gives them out and developers need their detail.
Each function whose name begins with `plain` gives the active language.
"""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING

from django.utils import translation
from django.utils.text import camel_case_to_spaces, capfirst
from django.utils.translation import gettext, gettext_lazy, pgettext, pgettext_lazy

from agentops.sdk.files import is_file
from agentops.sdk.values import Json, as_text
from agentops.sdk.values.tags import untagged
from agentops.tasks.errors import ErrorText
from agentops.tasks.wording import ReportLine, StepNote, TaskReason, WaitingNote
from approvals.kinds import Kind
from approvals.models import Approval
from approvals.reasons import Reason
from audit import phrases
from audit.messages import Message, Wording, translated

if TYPE_CHECKING:
    from django_stubs_ext import StrOrPromise

# The usual names of the argument that says whom a call is for.
PAYEE_NAMES = ("to", "payee", "recipient", "beneficiary", "supplier", "vendor")
MAX_VALUE_CHARS = 200
# What a limit can count by, other than an argument.
LIMIT_KEYS = {
    "user": pgettext_lazy("what a limit counts by", "user"),
    "team": pgettext_lazy("what a limit counts by", "team"),
    "workflow": pgettext_lazy("what a limit counts by", "workflow"),
}

PLAINER: dict[Wording, "StrOrPromise"] = {
    Reason.RULE_ASKS: gettext_lazy('The policy asks for a review, under "{rule}".'),
    Reason.RULE_UNDECIDABLE: gettext_lazy(
        'The policy\'s rule "{rule}" could not be checked for it.'
    ),
    Reason.LOW_CONFIDENCE: gettext_lazy(
        "The agent is unsure: its confidence, {confidence}, is under {minimum}."
    ),
    Reason.SAME_OBJECT: gettext_lazy(
        "Another call has the same {argument}, but other details: {summary}"
    ),
    Reason.SENSITIVE: gettext_lazy("Calls of this kind are sensitive, so each is reviewed."),
    Reason.UNDECLARED: gettext_lazy("The policy does not say what this tool does."),
    Reason.AMOUNT_UNKNOWN: gettext_lazy("Its amount could not be worked out: {why}."),
    Reason.NO_THRESHOLD: gettext_lazy("Every amount in {currency} is reviewed."),
    Reason.UNUSUAL_AMOUNT: gettext_lazy(
        "{amount} is over {factor} times the largest so far, {largest}."
    ),
    Reason.ATTEMPT_ENDED: gettext_lazy("Try {number}: {error}"),
    Reason.TOOL_ATTEMPT_ENDED: gettext_lazy("{tool}, try {number}: {error}"),
    Reason.VERIFY_FAILED: gettext_lazy("Asking the other system did not settle it: {error}"),
    WaitingNote.RETRY: gettext_lazy("It will be tried again. The last try failed: {error}"),
    WaitingNote.VERIFY_LATER: gettext_lazy(
        "A call may have happened. That is checked once it is surely over."
    ),
    WaitingNote.ASK_OPERATOR_LATER: gettext_lazy(
        "A call may have happened. An operator is asked shortly."
    ),
    StepNote.VERIFIED_AS_DONE: gettext_lazy(
        "Its answer was lost, and the other system confirmed it."
    ),
    StepNote.VERIFIED_AS_NOT_DONE: gettext_lazy(
        "The other system confirmed that it did not happen."
    ),
    StepNote.LATE_SUCCESS: gettext_lazy("An earlier try reported late that it had succeeded."),
    StepNote.NOT_MADE_AGAIN: gettext_lazy(
        "Task {task} has already made this call, so it was not made again."
    ),
    ReportLine.KEPT_BY_COMMIT: gettext_lazy("The task is past its point of no return."),
    ReportLine.KEPT_WITH_ITS_TASK: gettext_lazy(
        "It belongs to a part of the task that is not undone."
    ),
    ReportLine.IRREVERSIBLE_TOOL: gettext_lazy("Calls of this kind are irreversible."),
    ReportLine.NO_COMPENSATION: gettext_lazy("AgentOps has no way to undo calls of this kind."),
    ReportLine.RESULT_WAS_LOST: gettext_lazy("Its result was lost, and undoing it needs that."),
    ReportLine.UNDOING_FAILED: gettext_lazy("Undoing it failed: {error}"),
    ReportLine.FALLBACK_STOOD_IN: gettext_lazy(
        "{fallback} stood in for {tool}, which failed: {error}"
    ),
    ReportLine.TOOL_FAILED: gettext_lazy("{tool} failed: {error}. {note}"),
}
# A reason that is not listed, such as a tool's own, goes with a rule's own reason.
MOST_SERIOUS_FIRST: list[Wording | None] = [
    Reason.TO_BE_SENT_AGAIN,
    Reason.SAME_OBJECT,
    Reason.SAME_OBJECT_ELSEWHERE,
    Reason.SAME_OBJECT_IN_BATCH,
    Reason.UNUSUAL_AMOUNT,
    Reason.AMOUNT_UNKNOWN,
    Reason.AMOUNT_NEGATIVE,
    Reason.AGENT_SETTINGS,
    Reason.IRREVERSIBLE,
    Reason.OVER_LIMIT,
    Reason.NOT_COUNTABLE,
    Reason.RULE_UNDECIDABLE,
    Reason.UNDECLARED,
    Reason.EDITED,
    Reason.CHANGED_SINCE_REVIEW,
    Reason.RULE_ASKS_FIRST_TIME,
    None,
    Reason.OVER_THRESHOLD,
    Reason.LOW_CONFIDENCE,
    Reason.NO_THRESHOLD,
    Reason.RULE_ASKS,
    Reason.SENSITIVE,
    Reason.USER_OUTPUT,
    Reason.DATA_WRITE,
    Reason.EXTERNAL_ACTION,
]
# The classes of error that say nothing to a reader, because their message says it all.
SILENT_CLASS = re.compile(
    r"(?:^|(?<=: )|(?<=with )|(?<=after ))"
    r"(?:Transient|Permanent|StepFailed|Refusal|Timeout|Interrupted|BreakerOpen|ToolError): "
)
# A class stands at the start of an error, or after the name of the tool that raised it.
CLASS_IN_ERROR = re.compile(
    r"((?:^|; then | with | after )(?:[\w.]*[a-z0-9]: )?)"
    r"([A-Z]\w*[a-z][A-Z]\w*|[A-Z]+Error)(?=: |;|$)"
)
NAME_FROM_CODE = re.compile(r"[a-z][a-z0-9]*(?:_[a-z0-9]+|[A-Z][a-z]+)*")
DEFAULT_SUMMARY = re.compile(r"([\w.:/-]+)\((.*)([)…])", re.DOTALL)


def plain(text: str) -> str:
    """Return a stored note or reason in plain words. Text that is not ours stays as it is."""
    if not isinstance(text, Message):
        return text
    if isinstance(text.wording, ErrorText):
        # Only `plain_error` rewords an error, so that a page can also show it exactly.
        return translated(text)
    values = {name: _plain_value(name, value) for name, value in text.values.items()}
    return str(PLAINER.get(text.wording) or gettext(text.wording.value)).format_map(values)


def with_plain_english(text: str) -> str:
    """Return a message that reads as `plain` has it in English, and that `plain` can translate."""
    if not isinstance(text, Message):
        return text
    with translation.override(None):
        return Message(text.wording, text.values, plain(text))


def plain_error(error: str) -> str:
    """Return an error with the names of Python classes left out, or spelt as words."""
    if isinstance(error, Message):
        # The patterns below do not fit other languages, so an error inside it is done by itself.
        values = {
            name: plain_error(value)
            if name.endswith("error") or isinstance(value, Message)
            else value
            for name, value in error.values.items()
        }
        error = gettext(error.wording.value).format_map(values)
    error = SILENT_CLASS.sub("", error)
    error = CLASS_IN_ERROR.sub(lambda found: found[1] + camel_case_to_spaces(found[2]), error)
    # A breaker's reason reads "…, the last with Timeout: …", which needs its class.
    return error.replace(" failed, the last with ", " failed. The last error: ")


def plain_summary(summary: str) -> str:
    """Return a call's summary. If its tool has none, `send(to="a")` becomes "Send: to a"."""
    if isinstance(summary, Message):
        return plain(summary)
    # The trail and older rows have the summary of a compensation only as English.
    undo, action = ("Undo: ", summary[6:]) if summary.startswith("Undo: ") else ("", summary)
    if found := DEFAULT_SUMMARY.fullmatch(action):
        # It may only look like one.
        with suppress(ValueError):
            arguments = phrases.listed(_argument_phrases(found[2], is_cut=found[3] == "…"))
            name = undo + plain_name(found[1])
            template = gettext("{name}: {arguments}") if arguments else "{name}"
            return template.format(name=name, arguments=arguments)
    return summary


def plain_name(name: str) -> str:
    """Return a name from code as a label: "due_date" and "args.dueDate" become "Due date"."""
    words = camel_case_to_spaces(name.removeprefix("args."))
    return str(capfirst(" ".join(re.split(r"[_.]+", words)).strip())) or name


def plain_key(key: str) -> str:
    """Return a record's key in words if it is a name from code. A key such as "INV-7" is data."""
    return plain_name(key).lower() if NAME_FROM_CODE.fullmatch(key) else key


def plain_limit(size: str) -> str:
    """Return a limit's size, with "for each payee" in place of "by args.to"."""
    if isinstance(size, Message):
        amount, by = size.values.get("size", size), size.values.get("by", "")
    else:
        amount, _, by = size.partition(", by ")
    if not by:
        return translated(size)
    if by.removeprefix("args.") in PAYEE_NAMES:
        return gettext("{size} for each payee").format(size=translated(amount))
    name = LIMIT_KEYS.get(by) or plain_name(by).lower()
    return gettext("{size} for each {name}").format(size=translated(amount), name=name)


def plain_text(value: Json) -> str:
    """Return a stored value as one line without JSON's brackets and quotes."""
    value = untagged(value)
    if is_file(value):
        return value["name"]
    if is_money(value):
        return f"{value['amount']} {value['currency']}"
    if isinstance(value, dict):
        return phrases.listed(f"{plain_key(k)} {plain_text(v)}" for k, v in value.items())
    if value is None or isinstance(value, list):
        return phrases.clauses(map(plain_text, value or [])) or pgettext("a value", "none")
    if isinstance(value, bool):
        return pgettext("a value", "yes") if value else pgettext("a value", "no")
    return as_text(value)


def is_money(value: Json) -> bool:
    """Whether plain JSON has the shape of `Money`."""
    has_its_keys = isinstance(value, dict) and value.keys() == {"amount", "currency"}
    return has_its_keys and all(isinstance(part, str) for part in value.values())


def payee_argument(args: Mapping[str, Json]) -> str | None:
    """Return the name of the argument that says whom the call is for, if it has a usual one."""
    return next((name for name in PAYEE_NAMES if name in args), None)


def plain_reasons(approval: Approval) -> list[str]:
    """Return why people are asked, in plain words and with the most serious reason first."""
    if approval.kind != Kind.CALL:
        # These tell what has been tried, in order.
        return list(map(plain, approval.reasons))
    return plain_reasons_of_call(
        approval.reasons, approval.args, bool(approval.step_subject.amount)
    )


def plain_reasons_of_call(reasons: list[str], args: Json, has_amount: bool) -> list[str]:
    """Do what `plain_reasons` does, for a call with these arguments."""
    return list(map(plain, reasons_to_show(reasons, args, has_amount)))


def reasons_to_show(reasons: list[str], args: Json, has_amount: bool) -> list[str]:
    """Return the messages that `plain_reasons_of_call` puts into words, for storing them."""
    return [
        _first_time(reason, args, has_amount)
        if isinstance(reason, Message) and Reason.RULE_ASKS_FIRST_TIME.made(reason)
        else reason
        for reason in sorted(reasons, key=_seriousness)
    ]


def _seriousness(reason: str) -> int:
    wording = reason.wording if isinstance(reason, Message) else None
    return MOST_SERIOUS_FIRST.index(wording if wording in MOST_SERIOUS_FIRST else None)


def _first_time(reason: Message, args: Json, has_amount: bool) -> str:
    """Say that the value of an argument, such as "args.to", is new to the call's tool."""
    path = reason.values["argument"]
    value: Json = {"args": untagged(args, with_hidden=True)}
    for key in path.split("."):
        value = value.get(key) if isinstance(value, dict) else None
    if value is None:
        return TaskReason.FIRST_FOR_ARGUMENT(argument=path)
    shown = plain_text(value)[:MAX_VALUE_CHARS]
    if not (has_amount and path.split(".")[1] in PAYEE_NAMES):
        return TaskReason.FIRST_WITH_VALUE(argument=path, value=shown)
    # Each tool has its own history, so a payee may be new to this one and yet be well known.
    if reason.values.get("paid_otherwise"):
        return TaskReason.FIRST_TO_PAYEE_BY_ROUTE(value=shown)
    return TaskReason.FIRST_TO_PAYEE(value=shown)


def _plain_value(name: str, value: str) -> str:
    match name:
        case "error" | "why":
            return plain_error(value)
        case "failure":
            return str(capfirst(plain_error(value)))
        case "summary" | "problem":
            return plain_summary(value)
        case "size":
            return plain_limit(value)
        case _ if isinstance(value, Message):
            return plain(value)
        case "tool" if value.endswith(".undo"):
            return gettext("Undoing {tool}").format(tool=plain_name(value.removesuffix(".undo")))
        case "tool" | "fallback":
            return plain_name(value)
        case "argument":
            return plain_name(value).lower()
    return value


def _argument_phrases(arguments: str, is_cut: bool) -> list[str]:
    """Read `to="a", count=2`, as `Tool.sentence` writes it. Raises ValueError."""
    parts: list[str] = []
    while arguments:
        name, _, rest = arguments.partition("=")
        try:
            value, end = json.JSONDecoder().raw_decode(rest)
        except ValueError:
            if not is_cut:
                raise
            return [*parts, f"{plain_key(name)} …".strip()]
        parts.append(f"{plain_key(name)} {plain_text(value)}")
        arguments = rest[end:].removeprefix(", ")
    return [*parts, "…"] if is_cut else parts
