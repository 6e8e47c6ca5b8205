"""Puts the engine's notes, reasons and errors into the words of someone who has not read the code.

The stored texts stay as they are, because the API gives them out and developers need their detail.
"""

import json
import re
from collections.abc import Mapping
from contextlib import suppress

from django.utils.text import camel_case_to_spaces, capfirst

from agentops.sdk.files import is_file
from agentops.sdk.values import Json, as_text
from agentops.sdk.values.tags import untagged
from agentops.tasks.wording import ReportLine, StepNote, WaitingNote
from approvals.kinds import Kind
from approvals.models import Approval
from approvals.reasons import Reason
from audit.messages import Message, Wording

# The usual names of the argument that says whom a call is for.
PAYEE_NAMES = ("to", "payee", "recipient", "beneficiary", "supplier", "vendor")
MAX_VALUE_CHARS = 200

PLAINER: dict[Wording, str] = {
    Reason.RULE_ASKS: 'The policy asks for a review, under "{rule}".',
    Reason.RULE_UNDECIDABLE: 'The policy\'s rule "{rule}" could not be checked for it.',
    Reason.LOW_CONFIDENCE: "The agent is unsure: its confidence, {confidence}, is under {minimum}.",
    Reason.SAME_OBJECT: "Another call has the same {argument}, but other details: {summary}",
    Reason.SENSITIVE: "Calls of this kind are sensitive, so each is reviewed.",
    Reason.UNDECLARED: "The policy does not say what this tool does.",
    Reason.AMOUNT_UNKNOWN: "Its amount could not be worked out: {why}.",
    Reason.NO_THRESHOLD: "Every amount in {currency} is reviewed.",
    Reason.UNUSUAL_AMOUNT: "{amount} is over {factor} times the largest so far, {largest}.",
    Reason.ATTEMPT_ENDED: "Try {number}: {error}",
    Reason.TOOL_ATTEMPT_ENDED: "{tool}, try {number}: {error}",
    Reason.VERIFY_FAILED: "Asking the other system did not settle it: {error}",
    WaitingNote.RETRY: "It will be tried again. The last try failed: {error}",
    WaitingNote.VERIFY_LATER: "A call may have happened. That is checked once it is surely over.",
    WaitingNote.ASK_OPERATOR_LATER: "A call may have happened. An operator is asked shortly.",
    StepNote.VERIFIED_AS_DONE: "Its answer was lost, and the other system confirmed it.",
    StepNote.VERIFIED_AS_NOT_DONE: "The other system confirmed that it did not happen.",
    StepNote.LATE_SUCCESS: "An earlier try reported late that it had succeeded.",
    StepNote.NOT_MADE_AGAIN: "Task {task} has already made this call, so it was not made again.",
    ReportLine.KEPT_BY_COMMIT: "The task is past its point of no return.",
    ReportLine.KEPT_WITH_ITS_TASK: "It belongs to a part of the task that is not undone.",
    ReportLine.IRREVERSIBLE_TOOL: "Calls of this kind are irreversible.",
    ReportLine.NO_COMPENSATION: "AgentOps has no way to undo calls of this kind.",
    ReportLine.RESULT_WAS_LOST: "Its result was lost, and undoing it needs that.",
    ReportLine.UNDOING_FAILED: "Undoing it failed: {error}",
    ReportLine.FALLBACK_STOOD_IN: "{fallback} stood in for {tool}, which failed: {error}",
    ReportLine.TOOL_FAILED: "{tool} failed: {error}. {note}",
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
    values = {name: _plain_value(name, value) for name, value in text.values.items()}
    return PLAINER.get(text.wording, text.wording.value).format_map(values)


def plain_error(error: str) -> str:
    """Return an error with the names of Python classes left out, or spelt as words."""
    error = SILENT_CLASS.sub("", error)
    error = CLASS_IN_ERROR.sub(lambda found: found[1] + camel_case_to_spaces(found[2]), error)
    # A breaker's reason reads "…, the last with Timeout: …", which needs its class.
    return error.replace(" failed, the last with ", " failed. The last error: ")


def plain_summary(summary: str) -> str:
    """Return a call's summary. If its tool has none, `send(to="a")` becomes "Send: to a"."""
    undo, action = ("Undo: ", summary[6:]) if summary.startswith("Undo: ") else ("", summary)
    if found := DEFAULT_SUMMARY.fullmatch(action):
        # It may only look like one.
        with suppress(ValueError):
            arguments = ", ".join(_argument_phrases(found[2], is_cut=found[3] == "…"))
            return f"{undo}{plain_name(found[1])}: {arguments}".removesuffix(": ")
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
    amount, _, by = size.partition(", by ")
    is_payee = by.removeprefix("args.") in PAYEE_NAMES
    return f"{amount} for each {'payee' if is_payee else plain_name(by).lower()}" if by else size


def plain_text(value: Json) -> str:
    """Return a stored value as one line without JSON's brackets and quotes."""
    value = untagged(value)
    if is_file(value):
        return value["name"]
    if is_money(value):
        return f"{value['amount']} {value['currency']}"
    if isinstance(value, dict):
        return ", ".join(f"{plain_key(k)} {plain_text(v)}" for k, v in value.items())
    if isinstance(value, list):
        return "; ".join(map(plain_text, value)) or "none"
    if value is None or isinstance(value, bool):
        return {None: "none", True: "yes", False: "no"}[value]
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
    return [
        _first_time(reason, args, has_amount)
        if isinstance(reason, Message) and Reason.RULE_ASKS_FIRST_TIME.made(reason)
        else plain(reason)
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
        return f"First call of this kind for this {plain_name(path).lower()}."
    shown = plain_text(value)[:MAX_VALUE_CHARS]
    if not (has_amount and path.split(".")[1] in PAYEE_NAMES):
        return f"First call of this kind with {plain_name(path).lower()} {shown}."
    # Each tool has its own history, so a payee may be new to this one and yet be well known.
    route = " by this route" if reason.values.get("paid_otherwise") else ""
    return f"First payment to {shown}{route}."


def _plain_value(name: str, value: str) -> str:
    if isinstance(value, Message):
        return plain(value)
    match name:
        case "error" | "why":
            return plain_error(value)
        case "summary" | "problem":
            return plain_summary(value)
        case "tool" | "fallback":
            return plain_name(value)
        case "size":
            return plain_limit(value)
        case "argument":
            return plain_name(value).lower()
    return value


def _argument_phrases(arguments: str, is_cut: bool) -> list[str]:
    """Read `to="a", count=2`, as `Tool.sentence` writes it. Raises ValueError."""
    phrases: list[str] = []
    while arguments:
        name, _, rest = arguments.partition("=")
        try:
            value, end = json.JSONDecoder().raw_decode(rest)
        except ValueError:
            if not is_cut:
                raise
            return [*phrases, f"{plain_key(name)} …".strip()]
        phrases.append(f"{plain_key(name)} {plain_text(value)}")
        arguments = rest[end:].removeprefix(", ")
    return [*phrases, "…"] if is_cut else phrases
