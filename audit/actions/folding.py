"""Makes an action's row from its events.

Verification makes each row again and compares it, so a change to what a row holds needs a new
`index.READER`.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal

from audit.actions import outcomes
from audit.actions.linking import Link
from audit.actors import SYSTEM
from audit.format.evidence import BATCH
from audit.models import Action, ActionKind, Event, Outcome, label_in
from audit.query import spellings
from audit.search_columns import character_pairs
from audit.text import folded, keys_and_values, storable

MAX_SUMMARY_CHARS = 300
# Of a task's input, only values this short are searched. They are its names and numbers.
MAX_INPUT_CHARS = 100
MAX_INPUT_VALUES = 50
MAX_NAME_CHARS = 200
# By the name of an action's first event, or else by that name's family.
KINDS = {
    "user.signed_in": ActionKind.SIGN_IN,
    "user.signed_out": ActionKind.SIGN_IN,
    "user.sign_in_refused": ActionKind.SIGN_IN,
    "audit.exported": ActionKind.EXPORT,
    "task": ActionKind.TASK,
    "batch": ActionKind.TASK,
    "kill_switch": ActionKind.HALT,
    "policy": ActionKind.POLICY,
    "breaker": ActionKind.BREAKER,
    "schedule": ActionKind.SCHEDULE,
    "alert": ActionKind.ALERT,
    "channel": ActionKind.CHANNEL,
    "user": ActionKind.ACCOUNT,
    "token": ActionKind.ACCOUNT,
    "deputy": ActionKind.ACCOUNT,
    "audit": ActionKind.TRAIL,
    "backup": ActionKind.TRAIL,
}
SINGLE_EVENT_OUTCOMES = {
    "user.sign_in_refused": Outcome.DENIED,
    "audit.verification_failed": Outcome.FAILED,
}


def fold(linked: Sequence[tuple[Link, Event]], submitted: Event | None) -> Action:
    """Return the unsaved row of an action.

    `linked` are its events in order. `submitted` is the first event of its task, if there is one.
    """
    events = [event for _, event in linked]
    own = [event for link, event in linked if not link.is_undo]
    undoing = [event for link, event in linked if link.is_undo]
    first = events[0]
    action = Action(
        id=first.pk,
        began_at=first.at,
        at=first.at,
        kind=_kind(first),
        task=first.task,
        task_title=submitted.text("title") if submitted else "",
        workflow=first.text("workflow"),
        team=first.team,
    )
    if "step" in first.body or first.action.startswith("approval."):
        # The events of the call itself may be in an archive, while those of its undoing are not.
        _describe_call(action, own or undoing)
        _read_outcome(action, own, undoing)
        _read_decisions(action, own)
        action.makers = _makers(own or undoing, submitted)
    else:
        action.outcome = SINGLE_EVENT_OUTCOMES.get(first.action, Outcome.DONE)
        action.makers = [first.actor]
    _fill_in_search_columns(action, events, submitted)
    return action


def summary_of(event: Event) -> str:
    """Return the words for the call that an event is about.

    The trail has the tool's own sentence unless that could show a secret, or the event is an old
    one. Otherwise this gives `tool(name="value")`, as a tool without a sentence does.
    """
    given = event.mapping("input")
    if summary := event.message("summary"):
        return summary
    if asked := given.get("question") or given.get("problem"):
        return storable(str(asked))
    arguments = (f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in given.items())
    call = storable(f"{event.tool}({', '.join(arguments)})")
    return call if len(call) <= MAX_SUMMARY_CHARS else f"{call[: MAX_SUMMARY_CHARS - 1]}…"


def final_form(events: list[Event]) -> Event:
    """Return the event that has the call as it was made, or else as it last stood.

    That is after any edit or fallback. An earlier form may still answer late, after that.
    """
    about_it = [e for e in events if e.text("type") != "escalation" and e.tool not in ("", BATCH)]
    if (success := outcomes.progress_of(events).success) and success in about_it:
        return success
    in_time = [event for event in about_it if event.action != "attempt.answered_late"]
    return (in_time or events)[-1]


def _kind(first: Event) -> ActionKind:
    if outcomes.is_of_a_batch(first):
        return ActionKind.BATCH
    if "step" in first.body:
        return ActionKind.QUESTION if outcomes.is_question(first) else ActionKind.CALL
    # A request for a change names what it changes as its tool.
    family = first.tool if first.action.startswith("approval.") else first.action.partition(".")[0]
    return KINDS.get(first.action) or KINDS.get(family, ActionKind.OTHER)


def _describe_call(action: Action, events: list[Event]) -> None:
    last = final_form(events)
    same_call = (
        event
        for event in reversed(events)
        if (event.tool, event.body.get("input")) == (last.tool, last.body.get("input"))
    )
    with_words = next((each for each in same_call if each.text("summary")), last)
    action.summary = str(summary_of(with_words))
    action.amount, action.currency = last.amount, last.currency
    with suppress(KeyError, TypeError, ValueError, ArithmeticError):
        action.money = f"{Decimal(last.mapping('amount')['amount']):,} {last.currency}"


def _read_outcome(action: Action, own: list[Event], undoing: list[Event]) -> None:
    call, undo = outcomes.progress_of(own), outcomes.progress_of(undoing)
    action.at, action.undone_at = call.done_at or action.began_at, undo.done_at
    action.outcome = call.outcome
    if call.is_doubled:
        # An undoing takes back only one of the two.
        action.outcome = Outcome.DOUBLED
    elif undoing:
        action.outcome = outcomes.AFTER_UNDOING.get(undo.outcome, Outcome.BEING_UNDONE)


def _read_decisions(action: Action, events: list[Event]) -> None:
    """Find whose approvals the call ran on, or has so far, and who else has decided on it."""
    success = outcomes.progress_of(events).success
    for event in events:
        if absent := event.text("deputy_for"):
            action.deputies[event.actor] = absent
        elif event.text("decision"):
            action.deputies.pop(event.actor, None)
        if event.action == "attempt.started":
            action.approvers = event.texts("approved_by")
            action.is_auto_approved = bool(event.body.get("auto_approved"))
            action.warnings = action.warnings if action.approvers else 0
        elif not outcomes.asks_for_a_decision(event):
            is_settled = event.action == "approval.answered"
            action.decided_by = event.actor if is_settled else action.decided_by
        elif outcomes.AFTER_REQUEST_EVENT.get(event.action) == Outcome.WAITING:
            # When some lines of a batch come back, the approvals of the others still stand.
            if not outcomes.is_of_a_batch(event):
                action.approvers, action.decided_by, action.warnings = [], "", 0
            action.is_auto_approved = action.needs_more_approvals = False
            action.request = event.text("approval")
        elif event.body.get("auto_approved"):
            action.is_auto_approved = True
        elif event.action in ("approval.voted", "approval.approved"):
            is_a_vote = not outcomes.is_of_a_batch(event) or event.text("decision") == "approve"
            action.approvers = _distinct([*action.approvers, event.actor if is_a_vote else ""])
            action.needs_more_approvals = event.action == "approval.voted"
            action.warnings = max(action.warnings, _count_warnings(event.mapping("shown")))
        elif event.text("decision"):
            action.decided_by = event.actor
    # It may be an earlier try that has worked, and that ran on the approvals of its own time.
    if success and "approved_by" in success.body:
        action.approvers, action.needs_more_approvals = success.texts("approved_by"), False


def _count_warnings(shown: Mapping[str, object]) -> int:
    lists = (shown.get("warnings"), shown.get("warnings_not_shown"))
    return sum(len(each) for each in lists if isinstance(each, list))


def _makers(events: list[Event], submitted: Event | None) -> list[str]:
    for event in (final_form(events), *reversed(events)):
        if makers := event.texts("makers"):
            return makers
    if events[0].task is None:
        return [events[0].text("proposed_by") or events[0].actor]
    return _distinct([submitted.actor, submitted.text("on_behalf_of")]) if submitted else []


def _fill_in_search_columns(action: Action, events: list[Event], submitted: Event | None) -> None:
    action.actors = _distinct(event.actor for event in events)
    action.event_names = _distinct(event.action for event in events)
    action.tools = _distinct(event.tool for event in events if event.task or not action.summary)
    # The `user` of an event is whom it was done to, as when an admin changes an account.
    named = [*action.makers, *action.approvers, *action.actors, events[0].text("user")]
    named += [event.text(name) for event in events for name in ("deputy", "deputy_for")]
    action.people = [name for name in _distinct(named) if name != SYSTEM.name]

    of_task = keys_and_values(list(submitted.mapping("input").values())) if submitted else ()
    short_inputs = [text for text in of_task if len(text) <= MAX_INPUT_CHARS][:MAX_INPUT_VALUES]
    # A page brings the list up to date in its reader's language, and the row must not differ.
    labels = [label_in(None, ActionKind(action.kind)), label_in(None, Outcome(action.outcome))]
    own_words = [action.summary, action.task_title, *labels, *action.people, *short_inputs]
    texts = [folded("\n".join(own_words)), *(event.search for event in events)]
    text = "\n".join(dict.fromkeys(line for each in texts for line in each.split("\n") if line))
    action.search = "\n".join([text, *spellings.compact_references(text), ""])
    action.pairs = character_pairs(action.search) or None


def _distinct(names: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(name[:MAX_NAME_CHARS] for name in names if name))
