"""Names the fields of an event's body, and puts the codes among their values into words.

It is for the story of an action that is no call, such as a halt or a change to an account. The
event's own page has the body as it is stored.
"""

import json

from django.utils.html import format_html
from django.utils.safestring import SafeString
from django.utils.translation import pgettext_lazy

from agentops.accounts.models import ROLE_NAMES
from agentops.console import value_display
from agentops.guards.invisible_characters import reveal
from agentops.sdk.values import Json
from agentops.tasks.plain_words import plain_name
from audit.actions import outcomes
from audit.messages import MESSAGE_SUFFIX, translated
from audit.models import Event

LABELS = {
    "active": pgettext_lazy("event field", "Active"),
    "address": pgettext_lazy("event field", "Address"),
    "after": pgettext_lazy("event field", "After"),
    "agent": pgettext_lazy("event field", "Agent"),
    "alert": pgettext_lazy("event field", "Alert"),
    "approval": pgettext_lazy("event field", "Approval"),
    "archive": pgettext_lazy("event field", "Archive"),
    "as": pgettext_lazy("event field", "As"),
    "as_of": pgettext_lazy("event field", "As of"),
    "batch": pgettext_lazy("event field", "Batch"),
    "before": pgettext_lazy("event field", "Before"),
    "by": pgettext_lazy("event field", "By"),
    "cause": pgettext_lazy("event field", "Cause"),
    "channel": pgettext_lazy("event field", "Channel"),
    "comment": pgettext_lazy("event field", "Comment"),
    "conversation": pgettext_lazy("event field", "Conversation"),
    "count": pgettext_lazy("event field", "Count"),
    "created": pgettext_lazy("event field", "Created"),
    "days": pgettext_lazy("event field", "Days"),
    "deputy": pgettext_lazy("event field", "Deputy"),
    "digest": pgettext_lazy("event field", "Digest"),
    "dry_run": pgettext_lazy("event field", "Dry run"),
    "ended_credentials": pgettext_lazy("event field", "Ended credentials"),
    "event": pgettext_lazy("event field", "Event"),
    "events": pgettext_lazy("event field", "Events"),
    "expires_at": pgettext_lazy("event field", "Expires at"),
    "file": pgettext_lazy("event field", "File"),
    "findings": pgettext_lazy("event field", "Findings"),
    "format": pgettext_lazy("event field", "Format"),
    "from": pgettext_lazy("event field", "From"),
    "from_step": pgettext_lazy("event field", "From step"),
    "group": pgettext_lazy("event field", "Group"),
    "groups": pgettext_lazy("event field", "Groups"),
    "hold": pgettext_lazy("event field", "Hold"),
    "in_flight": pgettext_lazy("event field", "In flight"),
    "instructions": pgettext_lazy("event field", "Instructions"),
    "kind": pgettext_lazy("event field", "Kind"),
    "language": pgettext_lazy("event field", "Language"),
    "line": pgettext_lazy("event field", "Line"),
    "lines": pgettext_lazy("event field", "Lines"),
    "lines_digest": pgettext_lazy("event field", "Lines digest"),
    "model": pgettext_lazy("event field", "Model"),
    "name": pgettext_lazy("event field", "Name"),
    "new_password": pgettext_lazy("event field", "New password"),
    "on_behalf_of": pgettext_lazy("event field", "On behalf of"),
    "only_operator": pgettext_lazy("event field", "Only operator"),
    "open_tasks": pgettext_lazy("event field", "Open tasks"),
    "options": pgettext_lazy("event field", "Options"),
    "payload": pgettext_lazy("event field", "Payload"),
    "policy_version": pgettext_lazy("event field", "Policy version"),
    "priority": pgettext_lazy("event field", "Priority"),
    "problem": pgettext_lazy("event field", "Problem"),
    "proposed_by": pgettext_lazy("event field", "Proposed by"),
    "query": pgettext_lazy("event field", "Query"),
    "question": pgettext_lazy("event field", "Question"),
    "reason": pgettext_lazy("event field", "Reason"),
    "reset": pgettext_lazy("event field", "Reset"),
    "revoked": pgettext_lazy("event field", "Revoked"),
    "roles": pgettext_lazy("event field", "Roles"),
    "rollback": pgettext_lazy("event field", "Rollback"),
    "root_tasks_only": pgettext_lazy("event field", "Root tasks only"),
    "scope": pgettext_lazy("event field", "Scope"),
    "sealed": pgettext_lazy("event field", "Sealed"),
    "settings": pgettext_lazy("event field", "Settings"),
    "sha256": pgettext_lazy("event field", "Sha256"),
    "since": pgettext_lazy("event field", "Since"),
    "single_person": pgettext_lazy("event field", "Single person"),
    "slot": pgettext_lazy("event field", "Slot"),
    "stages": pgettext_lazy("event field", "Stages"),
    "summary": pgettext_lazy("event field", "Summary"),
    "task": pgettext_lazy("event field", "Task"),
    "tasks": pgettext_lazy("event field", "Tasks"),
    "team": pgettext_lazy("event field", "Team"),
    "timeout": pgettext_lazy("event field", "Timeout"),
    "title": pgettext_lazy("event field", "Title"),
    "token_id": pgettext_lazy("event field", "Token id"),
    "tool": pgettext_lazy("event field", "Tool"),
    "tools": pgettext_lazy("event field", "Tools"),
    "topics": pgettext_lazy("event field", "Topics"),
    "totals": pgettext_lazy("event field", "Totals"),
    "until": pgettext_lazy("event field", "Until"),
    "user": pgettext_lazy("event field", "User"),
    "version": pgettext_lazy("event field", "Version"),
    "workflow": pgettext_lazy("event field", "Workflow"),
}
# For each field that holds one of a few codes, the word for each code.
WORDS = {
    "roles": {str(role): name for role, name in ROLE_NAMES.items()},
    "by": {
        "password": pgettext_lazy("event value", "password"),
        "code": pgettext_lazy("event value", "code"),
        "provider": pgettext_lazy("event value", "provider"),
    },
    "scope": {
        "tool": pgettext_lazy("event value", "tool"),
        "workflow": pgettext_lazy("event value", "workflow"),
        "team": pgettext_lazy("event value", "team"),
    },
    "cause": {
        "failures": pgettext_lazy("event value", "failures"),
        "hand": pgettext_lazy("event value", "hand"),
        "amount": pgettext_lazy("event value", "amount"),
        "pace": pgettext_lazy("event value", "pace"),
    },
}
# These hold what a program or a command takes, and are shown as code.
CODE_FIELDS = {
    *("address", "after", "archive", "before", "file", "format", "kind", "language", "model"),
    *("query", "settings", "tools", "topics"),
}
# AgentOps names the keys of these records. Those of any other, such as a payload, stay as written.
OUR_RECORDS = ("before", "in_flight", "stages")


def labelled(event: Event) -> list[tuple[str, SafeString]]:
    """Return the label and the HTML of each field of the body."""
    names = (name for name in event.body if not name.endswith(MESSAGE_SUFFIX))
    return [(_label(name), _as_html(event, name)) for name in names]


def arguments(event: Event) -> list[tuple[str, SafeString]]:
    """Return the label and the HTML of each argument of the event's call."""
    # AgentOps itself names the arguments of a batch or a question, so those can be translated.
    is_ours = outcomes.is_of_a_batch(event) or outcomes.is_question(event)
    label = _label if is_ours else plain_name
    given = event.mapping("input")
    return [(label(name), value_display.as_html(value, name)) for name, value in given.items()]


def _label(name: str) -> str:
    return str(LABELS.get(name) or plain_name(name))


def _as_html(event: Event, name: str) -> SafeString:
    value = event.body[name]
    if name + MESSAGE_SUFFIX in event.body:
        return value_display.as_html(_sentences(event, name))
    # `before` is a policy's text, or else the record of an account.
    is_our_record = name in OUR_RECORDS and not isinstance(value, str)
    if value and name in CODE_FIELDS and not is_our_record:
        return _as_code(value)
    return value_display.as_html(_in_words(name, value), name)


def _sentences(event: Event, name: str) -> Json:
    if isinstance(event.body[name], list):
        return [translated(each) for each in event.messages(name)]
    return translated(event.message(name))


def _as_code(value: Json) -> SafeString:
    text = value if isinstance(value, str) else json.dumps(value, indent=2, ensure_ascii=False)
    if "\n" in text:
        return value_display.as_html(text, "code")
    return format_html("<code>{}</code>", reveal(text))


def _in_words(name: str, value: Json) -> Json:
    if isinstance(value, list):
        return [_in_words(name, item) for item in value]
    if isinstance(value, dict) and name in OUR_RECORDS:
        return {_label(key): _in_words(key, item) for key, item in value.items()}
    return str(WORDS.get(name, {}).get(value, value)) if isinstance(value, str) else value
