"""Writes down what a checker had before them, for the event of their decision.

1. A request's page carries its `Circumstances` in a signed field, which is replaced whenever they
   are. So what comes back with the decision is what was on the screen.
2. `record` adds the reasons and the agent's claim, which cannot change without the digest, and any
   warning that applied by then but was not on the page.
3. It masks all of that. A sentence may reformat a secret, so if the call has any, the values that
   come from its arguments are left out of the sentences.

The record has English sentences, whichever language the page had, because it has to be readable in
seven years. Their codes stand beside them under `messages`, for `in_active_language`.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import asdict
from enum import StrEnum
from typing import TypedDict

from django.core import signing
from django.utils import translation

from agentops.engine.decisions import step_of
from agentops.sdk.values import Json
from agentops.tasks import audit_events
from agentops.tasks.call_states import CallState
from agentops.tasks.models import Task
from agentops.tasks.plain_words import plain, reasons_to_show, with_plain_english
from agentops.web import call_warnings, circumstances
from agentops.web.circumstances import Circumstances
from approvals import kinds
from approvals.models import Approval
from approvals.subjects import AccessChange
from audit import messages
from audit.format.leaves import timestamp
from audit.messages import Message, StoredMessage, Wording
from audit.models import Event
from audit.query import id_range
from audit.redact import MASK
from audit.text import folded

# The values in our own sentences that never come from a call's arguments. An error is masked as it
# is in every event, and `known` is read from the trail.
NOT_FROM_ARGUMENTS = {
    *("rule", "reason", "limit", "size", "threshold", "factor", "minimum", "confidence"),
    *("tool", "task", "argument", "number", "state", "state_code", "error", "known"),
    *("flag", "flag_code", "lines", "count", "title"),
}
# The lists of a record that have sentences of ours. For each: the key of the sentence if its items
# are objects, and what its page puts it into words with.
SENTENCES: dict[str, tuple[str, Callable[[str], str]]] = {
    "reasons": ("", plain),
    "warnings": ("text", call_warnings.in_active_language),
    "warnings_not_shown": ("text", call_warnings.in_active_language),
    "notices": ("", plain),
    "limits": ("allows", plain),
}


class ChangeNotice(Wording):
    """What is said of a proposed policy, beside its own warnings."""

    ABOUT_THIS_WORK = "{work}."
    GAIN_ACCESS = "Gain access: {names}."
    LOSE_ACCESS = "Lose access: {names}."
    CALLS_THAT_DIFFER = "Of the last {calls} calls, {count} would have been decided differently."


class Place(StrEnum):
    """Where a decision was made."""

    PAGE = "page"
    # Several requests were rejected at once, with only their rows in view.
    LIST = "list"
    # The API or a form without its signed field. What the person had in view is not known.
    ELSEWHERE = "elsewhere"


class SeenWarning(TypedDict):
    text: StoredMessage | str
    task: str | None
    request: str | None


class Seen(TypedDict):
    """The circumstances as JSON. Nothing in it is masked yet."""

    warnings: list[SeenWarning]
    notices: list[StoredMessage | str]
    limits: list[dict[str, Json]]
    earlier_calls: list[dict[str, str]] | None


def signed_field(approval: Approval, on_page: Circumstances) -> str:
    """Return the value of the field that a page sends back with a decision."""
    return _signer(approval).sign_object(_as_json(on_page), compress=True)


def record(approval: Approval, place: Place, field: str = "") -> dict[str, Json]:
    """Return the `shown` of a decision's event. `field` is the one that the page has sent back."""
    with translation.override(None):
        return _record(approval, place, field)


def in_active_language(shown: Mapping[str, Json]) -> Mapping[str, Json]:
    """Return a `record` from the trail with its sentences translated, as far as that can be done.

    A sentence stays English if it has no code, or if its code now gives another sentence.
    """
    if (translation.get_language() or "en") == "en":
        return shown
    result = dict(shown)
    for name, (key, put_into_words) in SENTENCES.items():
        # The trail may hold anything, and a page has to show it all the same.
        with suppress(LookupError, TypeError, ValueError, AttributeError):
            pairs = zip(shown[name], shown["messages"][name], strict=True)
            result[name] = [
                each | {key: _reworded(each[key], code, put_into_words)}
                if key
                else _reworded(each, code, put_into_words)
                for each, code in pairs
            ]
    with suppress(LookupError, TypeError, ValueError):
        calls = zip(shown["earlier_calls"], shown["messages"]["earlier_calls"], strict=True)
        result["earlier_calls"] = [
            each | {"state": str(CallState(code).label)} for each, code in calls
        ]
    return result


def describe_access_change(change: AccessChange) -> str:
    """Say who gains and who loses access to some work."""
    parts = {ChangeNotice.GAIN_ACCESS: change["gain"], ChangeNotice.LOSE_ACCESS: change["lose"]}
    lists = (wording(names=", ".join(names)) for wording, names in parts.items() if names)
    return messages.joined([ChangeNotice.ABOUT_THIS_WORK(work=change["work"]), *lists])


def _reworded(english: str, code: StoredMessage | str, put_into_words: Callable[[str], str]) -> str:
    with suppress(LookupError):
        if (message := messages.from_json(code)) == english:
            return put_into_words(message)
    return english


def _record(approval: Approval, place: Place, field: str) -> dict[str, Json]:
    # A list shows none of them, and working them out for hundreds of rows would take long.
    at_present = Circumstances() if place == Place.LIST else circumstances.of_request(approval)
    current, on_page = _as_json(at_present), None
    with suppress(signing.BadSignature):
        on_page = _signer(approval).unsign_object(field)
    if place == Place.PAGE and on_page is None:
        place = Place.ELSEWHERE
    seen: Seen = on_page or current
    in_view = seen["warnings"]
    mask = _Masker(approval)
    shown: dict[str, Json] = {
        "place": place.value,
        "reasons": mask.reasons(),
        "warnings": [mask.warning(each) for each in in_view],
        "warnings_not_shown": [
            mask.warning(each) for each in current["warnings"] if not _is_among(each, in_view)
        ],
        "notices": [mask.sentence(messages.from_json(text)) for text in seen["notices"]],
        "limits": [mask.limit(each) for each in seen["limits"]],
        "earlier_calls": seen["earlier_calls"]
        and [
            each
            | {"summary": mask.summary(each["summary"], each["task"])}
            | {"state": str(CallState(each["state"]).label)}
            for each in seen["earlier_calls"]
        ],
        **_claim(approval),
        **_policy_change(approval),
    }
    codes: dict[str, Json] = {
        name: [mask.code(each[key] if key else each) for each in shown[name]]
        for name, (key, _) in SENTENCES.items()
    }
    codes["earlier_calls"] = [each["state"] for each in seen["earlier_calls"] or ()]
    return shown | {"messages": {name: found for name, found in codes.items() if found}}


def _signer(approval: Approval) -> signing.Signer:
    return signing.Signer(salt=f"as shown {approval.pk} {approval.digest}")


def _as_json(given: Circumstances) -> Seen:
    earlier = given.earlier_calls
    return {
        "warnings": [
            {
                "text": messages.to_json(each.text),
                "task": str(each.task) if each.task else None,
                "request": str(each.request) if each.request else None,
            }
            for each in given.warnings
        ],
        "notices": [messages.to_json(text) for text in given.notices],
        "limits": [
            asdict(each) | {"allows": messages.to_json(each.allows)} for each in given.limit_uses
        ],
        "earlier_calls": None
        if earlier is None
        else [
            {
                "summary": each.call.summary,
                "state": each.call.state.value,
                "at": timestamp(each.at),
                "task": str(each.call.task),
            }
            for each in earlier
        ],
    }


def _is_among(warning: SeenWarning, others: list[SeenWarning]) -> bool:
    # A similar call whose state has moved on is still the same warning.
    return any(each == warning or (each["task"] or "") == warning["task"] for each in others)


def _claim(approval: Approval) -> dict[str, Json]:
    if not (claim := approval.context.get("reasoning")):
        return {}
    step = step_of(approval)
    return {"claim": claim, "confidence": step.confidence if step else None}


def _policy_change(approval: Approval) -> dict[str, Json]:
    if approval.task or approval.tool != kinds.POLICY_CHANGE:
        return {}
    preview = approval.policy_subject.preview
    calls, count = f"{preview.calls:,}", f"{len(preview.differences):,}"
    return {
        "diff": list(preview.diff),
        "notices": [
            *preview.warnings,
            *map(describe_access_change, preview.access),
            ChangeNotice.CALLS_THAT_DIFFER(calls=calls, count=count),
        ],
    }


class _Masker:
    """Masks the sentences about one request. The trail masks those about a change itself."""

    def __init__(self, approval: Approval) -> None:
        self.approval = approval
        self.task = Task.objects.get(pk=approval.task) if approval.task else None
        # The request's events have its sentence unless an argument is masked.
        self.has_secrets = "summary" not in approval.context or (
            approval.is_batch and approval.context.get("amount") == MASK
        )

    def reasons(self) -> list[Json]:
        if self.has_secrets:
            return [self.sentence(reason) for reason in self.approval.reasons]
        stored = [self._without_secrets(reason) for reason in self.approval.reasons]
        if self.approval.kind == kinds.Kind.CALL:
            subject = self.approval.step_subject
            stored = reasons_to_show(stored, subject.args, bool(subject.amount))
        return [self._scrubbed(with_plain_english(reason)) for reason in stored]

    def warning(self, warning: SeenWarning) -> dict[str, Json]:
        text = self._without_secrets(messages.from_json(warning["text"]), warning["task"])
        return {**warning, "text": self._scrubbed(text)}

    def sentence(self, text: str) -> str:
        return self._scrubbed(with_plain_english(self._without_secrets(text)))

    def code(self, sentence: str) -> StoredMessage | str:
        """Return the stored form of a masked sentence. It may have values that its words lack."""
        return messages.to_json(sentence, lambda value: str(self._scrubbed(value)))

    def limit(self, use: dict[str, Json]) -> dict[str, Json]:
        # The difference of the two figures is the call's own amount.
        is_secret = use["has_secret_amounts"] or self.approval.context.get("amount") == MASK
        figures = {name: MASK if is_secret else use[name] for name in ("before", "after")}
        shared = {"is_shared": True} if use.get("is_shared") else {}
        allows = messages.from_json(use["allows"])
        return {"name": use["name"], "allows": allows, "fits": use["fits"]} | figures | shared

    def summary(self, summary: str, task: str) -> str:
        """Return a call's sentence if it can show no secret. `task` is an id or its start."""
        ids = id_range(task)
        events = Event.objects.filter(task__range=ids)
        if events.filter(search__contains=folded(summary)).exists():
            return summary
        may_have_secrets = (
            self.has_secrets
            or events.filter(search__contains=MASK).exists()
            # Its call may have no event yet.
            or any(map(audit_events.secrets_of, Task.objects.filter(pk__range=ids)))
        )
        return MASK if may_have_secrets else self._scrubbed(summary)

    def _without_secrets(self, text: str, about_task: str | None = None) -> str:
        if not (self.task and isinstance(text, Message)):
            return text
        values = dict(text.values)
        for name in values.keys() - NOT_FROM_ARGUMENTS:
            if name == "summary":
                task = about_task or values.get("task") or str(self.task.pk)
                values[name] = self.summary(values[name], task)
            elif self.has_secrets:
                values[name] = MASK
        return Message(text.wording, values)

    def _scrubbed(self, text: str) -> str:
        # One text at a time, so that no key of the record can be masked.
        body = {"error": str(text)}
        scrubbed = str((audit_events.redacted(self.task, body) if self.task else body)["error"])
        # A secret may span two values of a message, so one that had to be masked loses its code.
        return text if scrubbed == text else scrubbed
