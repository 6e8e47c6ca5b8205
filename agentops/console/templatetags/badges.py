"""Icons, notices, and the badges that show a state. Every template has them without `{% load %}`.

Colour is only ever for state, and always comes with an icon and a word.
"""

from functools import cache

from django import template
from django.utils.functional import Promise
from django.utils.html import format_html
from django.utils.safestring import SafeString, mark_safe
from django.utils.translation import gettext, gettext_lazy, pgettext, pgettext_lazy
from lucide.templatetags.lucide import lucide

from agentops.console.audit.event_rows import Proof
from agentops.tasks.call_states import CallState
from agentops.tasks.models import (
    Flag,
    LineStatus,
    State,
    Step,
    StepKind,
    StepStatus,
    Task,
    Trait,
    WaitingFor,
)
from approvals.kinds import Choice
from approvals.models import Approval, Status
from audit.models import Outcome

register = template.Library()

# The icon that goes with each colour. Django's message levels are here too.
ICONS = {
    "neutral": "circle",
    "active": "play",
    "attention": "triangle-alert",
    "warning": "triangle-alert",
    "recovering": "refresh-cw",
    "ok": "check",
    "success": "check",
    "danger": "circle-x",
    "error": "circle-x",
    "info": "info",
}
STATES_BY_COLOUR = {
    "active": {"running", "current"},
    "attention": {"pause", "pending", "in_doubt", "degraded", "review"},
    "recovering": {"error", "retry", "retrying", "half_open", "throttled"},
    "ok": {"done", "succeeded", "approved", "closed", "sent", "allow"},
    "danger": {"failed", "halted", "open", "deny"},
}
# The words for the states that `badge` is given without a label.
STATE_LABELS = {
    # What a rule does.
    "allow": pgettext_lazy("badge", "Allow"),
    "review": pgettext_lazy("badge", "Review"),
    "deny": pgettext_lazy("badge", "Deny"),
    # Breakers and the kill switch.
    "closed": pgettext_lazy("badge", "Closed"),
    "open": pgettext_lazy("badge", "Open"),
    "half_open": pgettext_lazy("badge", "Half open"),
    "throttled": pgettext_lazy("badge", "Throttled"),
    "halted": pgettext_lazy("badge", "Halted"),
    # Notices.
    "queued": pgettext_lazy("badge", "Queued"),
    "retrying": pgettext_lazy("badge", "Retrying"),
    "sent": pgettext_lazy("badge", "Sent"),
    "failed": pgettext_lazy("badge", "Failed"),
    # Votes, tokens and events.
    "approved": pgettext_lazy("badge", "Approved"),
    "expired": pgettext_lazy("badge", "Expired"),
    "archived": pgettext_lazy("badge", "Archived"),
    "destroyed": pgettext_lazy("badge", "Destroyed"),
}
# The colour and the icon of each state of a call. Its label is its own.
CALL_LOOKS = {
    CallState.NOT_SENT: ("neutral", "clock"),
    CallState.NOT_DONE: ("neutral", "ban"),
    CallState.NOT_REPEATED: ("neutral", "copy-check"),
    CallState.IN_FLIGHT: ("active", "send"),
    CallState.UNKNOWN: ("attention", "circle-question-mark"),
    CallState.DONE: ("ok", "check"),
    CallState.PERMANENT: ("ok", "lock"),
    CallState.BEING_UNDONE: ("recovering", "undo-2"),
    CallState.UNDO_FAILED: ("danger", "triangle-alert"),
    CallState.UNDONE: ("neutral", "undo-2"),
}
# The same for the outcomes of the trail's actions that are no state of a call.
OUTCOME_LOOKS: dict[str, tuple[str, str]] = {
    Outcome.WAITING: ("attention", "user"),
    Outcome.APPROVED: ("ok", "check"),
    Outcome.DOUBLED: ("danger", "triangle-alert"),
    Outcome.REJECTED: ("danger", "circle-x"),
    Outcome.SENT_BACK: ("neutral", "corner-up-left"),
    Outcome.RECALLED: ("neutral", "undo-2"),
    Outcome.DENIED: ("danger", "shield-x"),
    Outcome.EXPIRED: ("neutral", "timer-off"),
    Outcome.ANSWERED: ("neutral", "message-square"),
    Outcome.FAILED: ("danger", "circle-x"),
}
LINE_LOOKS = {
    LineStatus.PENDING: ("attention", "user"),
    LineStatus.APPROVED: ("neutral", "clock"),
    LineStatus.RUNNING: ("active", "play"),
    LineStatus.SUCCEEDED: ("ok", "check"),
    LineStatus.FAILED: ("danger", "circle-x"),
    LineStatus.DROPPED: ("neutral", "ban"),
    LineStatus.REJECTED: ("danger", "circle-x"),
    LineStatus.DENIED: ("danger", "shield-x"),
    LineStatus.EXPIRED: ("neutral", "timer-off"),
}
# The flags that most often mean a wrong payment. The others only ask for a look.
GRAVE_FLAGS = (Flag.DENIED, Flag.REPEATED, Flag.MADE_BEFORE, Flag.BANK_DETAILS)
PROOF_LOOKS = {
    Proof.VERIFIED: ("ok", "check", pgettext_lazy("badge", "Verified")),
    Proof.SEALED: ("neutral", "lock", pgettext_lazy("badge", "Sealed")),
    Proof.UNSEALED: ("neutral", "clock", pgettext_lazy("badge", "Not sealed yet")),
    Proof.IN_DOUBT: ("danger", "circle-question-mark", pgettext_lazy("badge", "Not proven")),
    Proof.FAILED: ("danger", "circle-x", pgettext_lazy("badge", "Not as sealed")),
}
# The colour, the icon and the label of each state of a task, and of each reason to wait.
TASK_LOOKS: dict[str, tuple[str, str, str | Promise]] = {
    State.IDLE: ("neutral", "clock", pgettext_lazy("badge", "Not started")),
    State.PLANNING: ("active", "play", pgettext_lazy("badge", "Planning")),
    State.READY: ("neutral", "clock", pgettext_lazy("badge", "Queued")),
    State.EXECUTING: ("active", "play", pgettext_lazy("badge", "Running")),
    State.WAITING: ("neutral", "clock", pgettext_lazy("badge", "Waiting")),
    State.ERROR: ("recovering", "refresh-cw", pgettext_lazy("badge", "In trouble")),
    State.ROLLING_BACK: ("recovering", "undo-2", pgettext_lazy("badge", "Rolling back")),
    State.COMPLETED: ("ok", "check", pgettext_lazy("badge", "Completed")),
    State.FAILED: ("danger", "circle-x", pgettext_lazy("badge", "Failed")),
    State.ROLLED_BACK: ("neutral", "undo-2", pgettext_lazy("badge", "Rolled back")),
    State.CANCELLED: ("neutral", "ban", pgettext_lazy("badge", "Cancelled")),
    WaitingFor.APPROVAL: ("attention", "user", pgettext_lazy("badge", "Needs approval")),
    WaitingFor.OUTCOME: (
        "attention",
        "circle-question-mark",
        pgettext_lazy("badge", "Finding out"),
    ),
    WaitingFor.PERSON: ("attention", "user", pgettext_lazy("badge", "Needs a person")),
    WaitingFor.TIMER: ("neutral", "clock", pgettext_lazy("badge", "Waiting for a timer")),
    WaitingFor.EVENT: ("neutral", "clock", pgettext_lazy("badge", "Waiting for an event")),
    WaitingFor.CHILDREN: ("neutral", "clock", pgettext_lazy("badge", "Waiting for its children")),
    WaitingFor.TURN: ("neutral", "clock", pgettext_lazy("badge", "Waiting for its turn")),
    WaitingFor.HOST: ("neutral", "server", pgettext_lazy("badge", "Waiting for its host")),
    WaitingFor.KILL_SWITCH: ("danger", "octagon-pause", pgettext_lazy("badge", "Held by the halt")),
    WaitingFor.BREAKER: ("danger", "zap-off", pgettext_lazy("badge", "Held by a breaker")),
    WaitingFor.LIMIT: ("recovering", "gauge", pgettext_lazy("badge", "Held by a limit")),
    WaitingFor.PAUSE: ("attention", "pause", pgettext_lazy("badge", "Paused")),
    WaitingFor.CODE: ("danger", "code", pgettext_lazy("badge", "Needs a developer")),
}
ENDING_LOOK = ("neutral", "ban", pgettext_lazy("badge", "Ending"))
DRY_RUN_ENDS = {
    State.COMPLETED: gettext_lazy("Dry run, finished"),
    State.CANCELLED: gettext_lazy("Dry run, stopped"),
    State.FAILED: gettext_lazy("Dry run, failed"),
}
STEP_LOOKS: dict[str, tuple[str, str, str | Promise]] = {
    StepStatus.PENDING: ("neutral", "clock", pgettext_lazy("badge", "Waiting")),
    StepStatus.RUNNING: ("active", "play", pgettext_lazy("badge", "Running")),
    StepStatus.UNKNOWN: (*CALL_LOOKS[CallState.UNKNOWN], CallState.UNKNOWN.label),
    StepStatus.SUCCEEDED: ("ok", "check", pgettext_lazy("badge", "Done")),
    StepStatus.FAILED: ("danger", "circle-x", pgettext_lazy("badge", "Failed")),
}
REQUEST_LOOKS: dict[str, tuple[str, str]] = {
    Status.PENDING: ("attention", "user"),
    Status.APPROVED: ("ok", "check"),
    Status.REJECTED: ("danger", "circle-x"),
    Status.SENT_BACK: ("neutral", "corner-up-left"),
    # Neither good nor bad, because the answer may have been to give up.
    Status.ANSWERED: ("neutral", "message-square"),
    Status.EXPIRED: ("neutral", "timer-off"),
    Status.WITHDRAWN: ("neutral", "ban"),
}


@register.simple_tag
def icon(name: str) -> SafeString:
    """Draw one of Lucide's icons. It is decoration: the word beside it carries the meaning."""
    return _svg(name)


@register.simple_block_tag
def notice(content: str, colour: str, role: str = "") -> SafeString:
    """Draw a coloured box with an icon: `{% notice "attention" %}…{% endnotice %}`."""
    attribute = format_html(' role="{}"', role) if role else ""
    box = '<div class="notice {}"{}>{}<div>{}</div></div>'
    return format_html(box, colour, attribute, _svg(ICONS[colour]), content)


@register.simple_tag
def badge(state: str, label: str = "") -> SafeString:
    """Draw a state that has no tag of its own below. Without a label, it shows the state's name."""
    colour = next((name for name, states in STATES_BY_COLOUR.items() if state in states), "neutral")
    return _badge(colour, ICONS[colour], label or STATE_LABELS.get(state, state))


@register.simple_tag
def call_badge(state: CallState) -> SafeString:
    colour, icon_name = CALL_LOOKS[state]
    return format_html(
        '<span data-call-state="{}">{}</span>', state.value, _badge(colour, icon_name, state.label)
    )


@register.simple_tag
def line_badge(standing: CallState | LineStatus) -> SafeString:
    looks = CALL_LOOKS[standing] if isinstance(standing, CallState) else LINE_LOOKS[standing]
    drawn = _badge(*looks, standing.label)
    return format_html('<span data-standing="{}">{}</span>', standing.value, drawn)


@register.simple_tag
def flag_badge(name: str) -> SafeString:
    flag = Flag(name)
    colour = "danger" if flag in GRAVE_FLAGS else "attention"
    return format_html('<span data-flag="{}">{}</span>', name, _badge(colour, "flag", flag.label))


@register.simple_tag
def outcome_badge(outcome: Outcome) -> SafeString:
    colour, icon_name = OUTCOME_LOOKS.get(outcome) or CALL_LOOKS[CallState(outcome.value)]
    drawn = _badge(colour, icon_name, outcome.label)
    return format_html('<span data-outcome="{}">{}</span>', outcome.value, drawn)


@register.simple_tag
def proof_badge(proof: Proof) -> SafeString:
    return format_html('<span data-proof="{}">{}</span>', proof.value, _badge(*PROOF_LOOKS[proof]))


@register.simple_tag
def task_badge(task: Task) -> SafeString:
    if task.is_dry_run:
        label = DRY_RUN_ENDS.get(task.state) or gettext("Dry run, under way")
        return _badge("neutral", "flask-conical", label)
    if task.state == State.FAILED and Trait.DECLINED in task.traits:
        return _badge("neutral", "ban", pgettext("badge", "Declined"))
    if task.continued_as_id and task.degraded:
        return _badge("attention", "arrow-right", gettext("Continued, degraded"))
    if task.continued_as_id:
        return _badge("neutral", "arrow-right", pgettext("badge", "Continued"))
    if task.state == State.COMPLETED and task.degraded:
        return _badge("attention", "check", gettext("Completed, degraded"))
    first = _badge(*TASK_LOOKS[WaitingFor.PAUSE if task.pause else task.waiting_for or task.state])
    if not task.ending or task.is_final or task.state == State.ROLLING_BACK:
        return first
    ending = TASK_LOOKS[State.ROLLING_BACK] if task.undoes else ENDING_LOOK
    return format_html("{} {}", first, _badge(*ending))


@register.filter
def state_label(state: str) -> str:
    """Name a task's state as its badge does."""
    return str(TASK_LOOKS[state][2])


@register.simple_tag
def step_badge(step: Step) -> SafeString:
    """Draw the status of a step that is not the last of a call with an effect."""
    if step.is_simulated:
        return _badge("neutral", "flask-conical", pgettext("badge", "Not made"))
    if step.in_doubt and step.status == StepStatus.PENDING:
        return _badge(*STEP_LOOKS[StepStatus.UNKNOWN])
    if step.kind == StepKind.ESCALATION and step.status == StepStatus.FAILED:
        return _badge("neutral", "user", pgettext("badge", "Decided"))
    return _badge(*STEP_LOOKS[step.status])


@register.simple_tag
def request_badge(approval: Approval) -> SafeString:
    if approval.is_overdue:
        return _badge("danger", "clock", pgettext("badge", "Overdue"))
    decision = approval.closing_decision
    if decision and decision.choice == Choice.RECALL and approval.status == Status.REJECTED:
        return _badge("neutral", "undo-2", approval.outcome)
    colour, icon_name = REQUEST_LOOKS[approval.status]
    label = pgettext("badge", "To decide") if approval.is_pending else approval.outcome
    return _badge(colour, icon_name, label)


def _badge(colour: str, icon_name: str, label: str | Promise) -> SafeString:
    return format_html('<span class="badge {}">{}{}</span>', colour, _svg(icon_name), label)


@cache
def _svg(name: str) -> SafeString:
    # The library opens its archive for each icon, and a page has hundreds.
    svg = lucide(name, size=16, aria_hidden="true", **{"class": "icon"})
    return mark_safe("".join(line.strip() for line in svg.splitlines()))
