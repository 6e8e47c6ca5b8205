"""One sentence for each event of the trail, for someone who has not read the code.

In a template, `{who}` is the actor and `{call}` is what the event's call does. Any other name is a
field of the body. An event of any earlier version, or a damaged one, still gets a sentence.
"""

from collections.abc import Callable

from agentops.tasks.plain_words import plain_name, plain_summary
from audit.actions.folding import summary_of
from audit.actions.linking import is_undo
from audit.actors import SERVER, SYSTEM
from audit.models import Event

MAX_VALUE_CHARS = 200
ACTOR_NAMES = {SYSTEM.name: "AgentOps", SERVER.name: "A command on the server"}

SENTENCES = {
    "task.started": "A worker took up the task",
    "task.taken_over": "Another worker took the task over, because the first went silent",
    "task.paused": "{who} paused the task",
    "task.resumed": "{who} resumed the task",
    "task.event_sent": "{who} sent the task the event “{event}”",
    "task.rolling_back": "The task began to undo what it had done",
    "task.run_again": "{who} ran the task again",
    "task.dry_run_started": "{who} started a dry run of the task, which has no effect",
    "task.continued": "The task continued as a new task, {continued_as}",
    "task.pruned": "The task's working records were deleted. The trail keeps its events",
    "task.completed": "The task completed",
    "task.failed": "The task failed",
    "task.rolled_back": "The task ended, rolled back",
    "task.cancelled": "The task ended, cancelled",
    "attempt.started": "Sent: {call}",
    "attempt.succeeded": "Done: {call}",
    "attempt.failed": "A try failed: {call}",
    "attempt.in_doubt": "A try ended without an answer, and may have happened: {call}",
    "attempt.answered_late": "A try that had been given up answered late: {call}",
    "step.unknown": "Outcome unknown: {call}",
    "step.simulated": "Not made, because this is a dry run: {call}",
    "step.unchecked": "The check before it could not be made: {call}",
    "step.contradicted": "It had been ruled out, but it did happen: {call}",
    "step.reopened": "{settled_by} confirmed that it did not happen: {call}",
    "approval.revised": "It was put to review again: {call}",
    "approval.edited": "{who} edited it to read: {call}",
    "approval.delayed": "The time for recalling it was extended: {call}",
    "approval.reminded": "Its reviewers were reminded: {call}",
    "approval.overdue": "Its decision was overdue: {call}",
    "approval.sent_back": "{who} sent it back: {call}",
    "approval.expired": "Nobody decided it in time: {call}",
    "approval.withdrawn": "The request was withdrawn: {call}",
    "batch.lines_listed": "Lines of a batch were listed",
    "batch.lines_denied": "The policy denied part of a batch: {lines}",
    "batch.lines_started": "Lines of a batch were started",
    "batch.lines_expired": "Nobody decided some lines of a batch in time. Lines: {count}",
    "batch.stopped": "{who} stopped the rest of a batch. Lines that were open: {count}",
    "schedule.paused": "{who} paused the schedule of {workflow}",
    "schedule.resumed": "{who} resumed the schedule of {workflow}",
    "schedule.skipped": "A scheduled run of {workflow} was skipped",
    "agent.configured": "The agent {agent} first asked {model} with these instructions and tools",
    "policy.applied": "{who} put version {policy_version} of the policy in force",
    "breaker.probe_failed": "A trial call failed, so the breaker of {name} stayed open",
    "channel.added": "{who} added the notification channel {channel}",
    "channel.removed": "{who} removed the notification channel {channel}",
    "kill_switch.tripped": "{who} halted all agents",
    "kill_switch.left_in_flight": "Calls of the team {team} were in flight when {who} halted",
    "kill_switch.released": "{who} released the halt",
    "audit.exported": "{who} exported from the trail, as {format}",
    "audit.verified": "{who} verified the trail, and found it as it was sealed",
    "audit.verification_failed": "{who} verified the trail, and found it not as it was sealed",
    "audit.archived": "{who} moved events to the archive {archive}",
    "audit.restored": "{who} restored the archive {archive}",
    "audit.destroyed": "{who} destroyed the archive {archive}, whose time was up",
    "audit.hold_placed": "{who} placed the legal hold {hold}",
    "audit.hold_lifted": "{who} lifted the legal hold {hold}",
    "backup.started": "{who} started a backup",
    "backup.restored": "{who} restored the database from a backup as of {as_of}",
    "user.added": "{who} added the user {user} (roles: {roles})",
    "user.signed_in": "{who} signed in",
    "user.signed_out": "{who} signed out",
    "user.password_changed": "{who} changed their password",
    "user.linked": "{who} was linked to an account at the sign-in provider",
    "user.second_factor_added": "{who} added a second factor",
    "user.second_factor_removed": "{who} removed their second factor",
    "user.recovery_codes_renewed": "{who} renewed their recovery codes",
    "alert.opened": "An alert was opened: {summary}",
    "alert.acknowledged": "{who} acknowledged the alert: {summary}",
    "alert.resolved": "An alert was resolved: {summary}",
    "deputy.named": "{who} named {deputy} as the deputy of {user}",
    "deputy.ended": "{who} ended the time of {deputy} as the deputy of {user}",
    "token.created": "{who} made an API token for {user}",
    "token.revoked": "{who} revoked API tokens of {user}",
}
# These take the place of the above if the call only reads, or is the undoing of another.
ABOUT_A_READ = {"attempt.started": "Began to read: {call}", "attempt.succeeded": "Read: {call}"}
ABOUT_AN_UNDOING = {
    "attempt.started": "Sent the request to undo: {call}",
    "attempt.succeeded": "Undone: {call}",
    "attempt.failed": "A try to undo it failed: {call}",
    "attempt.in_doubt": "A try to undo it ended without an answer: {call}",
    "step.unknown": "It may or may not have been undone: {call}",
    "step.reopened": "{settled_by} confirmed that it was not undone: {call}",
    "step.succeeded": "Undone, as {settled_by} confirmed: {call}",
    "step.failed": "Not undone: {call}",
    "approval.requested": "An operator was asked about undoing it: {call}",
}
REQUESTS = {
    "call": "Approval was asked for: {call}",
    "batch": "Approval was asked for a batch: {call}",
    "change": "{who} asked for a second operator's approval: {call}",
    "outcome": "An operator was asked whether it happened: {call}",
    "escalation": "An operator was asked what to do next: {call}",
    "question": "The task asked: {call}",
}
RUN_METHODS = {
    "run.now": "The task read the time",
    "run.note": "The task left a note",
    "run.commit": "The task passed its point of no return",
    "run.patched": "The task took the new way through its changed code",
    "run.sleep": "The task finished its wait",
    "run.wait_for": "The event that the task waited for came",
    "run.spawn": "The task started a child task",
    "run.join": "The task's children had all ended",
    "run.batch": "Every line of the batch had its outcome",
    "run.ask": "The task went on with the answer to: {call}",
    "run.escalate": "The task went on after: {call}",
}
WAITS = {
    "approval": "an approval",
    "outcome": "the outcome of a call",
    "person": "a person",
    "timer": "a timer",
    "event": "an event",
    "children": "its children",
    "turn": "an earlier turn of its conversation",
    "host": "the application that hosts its tool",
    "kill_switch": "the release of the halt",
    "breaker": "a breaker to close",
    "limit": "room under a limit",
    "pause": "someone to resume it",
    "code": "a developer",
}
ENDINGS = {
    "fail": "The task was to fail",
    "roll_back": "The task was to be rolled back",
    "cancel": "The task was to be cancelled",
    "cancel_and_undo": "The task was to be cancelled and undone",
    "stop": "The task was stopped by its parent",
}
DECISIONS = {
    "approve": "approved it",
    "reject": "rejected it",
    "happened": "said that it happened",
    "did_not_happen": "said that it did not happen",
    "retry": "had it tried again",
    "supply": "supplied the outcome",
    "roll_back": "chose to roll back",
    "fail": "let the task fail",
    "answer": "answered",
    "edit": "edited it",
    "send_back": "sent it back",
    "recall": "recalled it",
    "drop": "dropped every line that was theirs to decide",
}
# The same choices mean something else if it is an undoing that is in trouble.
DECISIONS_ON_AN_UNDOING = {
    "happened": "said that it was undone",
    "did_not_happen": "said that it was not undone",
    "supply": "undid it by hand",
    "roll_back": "left it in effect, and had the rest undone",
    "fail": "left it in effect, and stopped the undoing",
}
REFUSED_BY = {
    "password": "the password was wrong",
    "code": "the second factor's code was wrong",
    "provider": "the provider's account is not allowed here",
}


def sentence(event: Event, call: str | None = None) -> str:
    """Return the event's sentence, with no full stop.

    `call` takes the place of the event's own words for its call. If it is empty, they are left out.
    """
    template = _template(event)
    if call == "":
        template = template.removesuffix(": {call}").replace("{call}", "it")
    text = template.format_map(_Values(event, call)).removesuffix(".")
    # A person's name keeps its case.
    return text.capitalize()[0] + text[1:] if text.startswith("the other system") else text


def past_tense(choice: str, is_about_an_undoing: bool) -> str:
    """Say what a checker did, such as "approved it"."""
    special = DECISIONS_ON_AN_UNDOING if is_about_an_undoing else {}
    return (DECISIONS | special).get(choice, "decided it")


def actor_name(name: str) -> str:
    """Return the name of a person, or what a reader knows the engine or the server as."""
    return ACTOR_NAMES.get(name, name)


def known_names() -> list[str]:
    """Return the name of every kind of event."""
    return sorted({*SENTENCES, *WORKED_OUT})


def _template(event: Event) -> str:
    if is_undo(event) and event.action in ABOUT_AN_UNDOING:
        return ABOUT_AN_UNDOING[event.action]
    if event.text("effect") == "read" and event.action in ABOUT_A_READ:
        return ABOUT_A_READ[event.action]
    if event.action in WORKED_OUT:
        return WORKED_OUT[event.action](event)
    return SENTENCES.get(event.action, "{who}: {name_in_words}")


class _Values(dict[str, str]):
    """What the names in a template stand for."""

    def __init__(self, event: Event, call: str | None) -> None:
        self.event, self.call = event, call

    def __missing__(self, name: str) -> str:
        event = self.event
        match name:
            case "who":
                absent = event.text("deputy_for")
                return actor_name(event.actor) + (f", as the deputy of {absent}," if absent else "")
            case "call":
                return self.call or plain_summary(summary_of(event))
            case "name_in_words":
                return plain_name(event.action).lower()
            case "title":
                return event.text("title") or plain_name(event.text("workflow"))
            case "settled_by":
                by = event.text("settled_by")
                return "the other system" if by in ("verify", "") else by
            case "continues" | "continued_as" if event.text(name):
                return event.text(name)[:8]
            case "roles":
                return ", ".join(event.texts("roles")) or "none"
            case "changes":
                return "; ".join(_changes_to_user(event)) or "nothing differs"
        return event.text(name)[:MAX_VALUE_CHARS] or "(not recorded)"


def _decision(event: Event) -> str:
    if event.body.get("auto_approved"):
        return "Approved with no person, because auto-approve was on: {call}"
    if event.text("kind") == "batch":
        return _decision_on_a_batch(event)
    return f"{{who}} {past_tense(event.text('decision'), is_undo(event))}: {{call}}"


def _decision_on_a_batch(event: Event) -> str:
    if not (choice := event.text("decision")):
        return "Its review ended, with some of its lines approved: {call}"
    if choice == "drop":
        return f"{{who}} {DECISIONS[choice]}: {{call}}"
    verb = past_tense(choice, False).removesuffix(" it")
    more = ", and more approvals were needed" if event.action == "approval.voted" else ""
    return f"{{who}} {verb} {{count}} of its lines{more}: {{call}}"


def _vote(event: Event) -> str:
    is_batch = event.text("kind") == "batch"
    return (
        _decision(event)
        if is_batch
        else "{who} approved it, and more approvals were needed: {call}"
    )


def _step_succeeded(event: Event) -> str:
    if event.text("repeats"):
        return "Not made again, because another task had made it: {call}"
    if event.text("type") == "last_good":
        return "An earlier result was used in its place: {call}"
    done = "Done, as {settled_by} confirmed: {call}" if event.text("settled_by") else "Done: {call}"
    return RUN_METHODS.get(event.tool, done)


def _step_failed(event: Event) -> str:
    if event.text("gate") == "deny":
        return "The policy denied it: {call}"
    return "The task went on without: {call}" if event.tool in RUN_METHODS else "Not done: {call}"


def _submitted(event: Event) -> str:
    if event.text("continues"):
        return "The task began, to continue the task {continues}: {title}"
    return "{who} started the task: {title}"


def _cancel(event: Event) -> str:
    effects = "to be undone" if event.body.get("rollback") else "left as they were"
    return f"{{who}} cancelled the task, with its effects {effects}"


def _breaker(event: Event) -> str:
    is_opened = event.action == "breaker.opened"
    if event.text("scope") == "team":
        return f"{{who}} {'stopped' if is_opened else 'resumed'} the team {{name}}"
    return f"{{who}} {'opened' if is_opened else 'closed'} the breaker of the {{scope}} {{name}}"


def _refusal(event: Event) -> str:
    name = "{user}" if event.text("user") else "an unknown name"
    why = REFUSED_BY.get(event.text("by"), "it was not allowed")
    return f"A sign-in as {name} was refused: {why}"


def _changes_to_user(event: Event) -> list[str]:
    before, changes = Event(body=event.mapping("before")), []
    for field, noun in (("roles", "role"), ("groups", "group")):
        old, new = before.texts(field), event.texts(field)
        changes += [f"added the {noun} {name}" for name in new if name not in old]
        changes += [f"removed the {noun} {name}" for name in old if name not in new]
    if before.body.get("active") != event.body.get("active"):
        changes.append("reactivated it" if event.body.get("active") else "deactivated it")
    if event.body.get("new_password"):
        changes.append("set a new password")
    if event.body.get("ended_credentials"):
        changes.append("ended its password, tokens and sessions")
    if event.body.get("reset"):
        changes.append("reset its second factor and its link to the provider")
    return changes


# The events whose template depends on their body.
WORKED_OUT: dict[str, Callable[[Event], str]] = {
    "task.submitted": _submitted,
    "task.waiting": lambda e: (
        f"The task waited for {WAITS.get(e.text('waiting_for'), 'something')}"
    ),
    "task.ending": lambda e: ENDINGS.get(e.text("ending"), "The task was to end"),
    "task.cancel_requested": _cancel,
    "step.succeeded": _step_succeeded,
    "step.failed": _step_failed,
    "approval.requested": lambda e: REQUESTS.get(e.text("kind"), REQUESTS["call"]),
    "approval.approved": _decision,
    "approval.voted": _vote,
    "approval.rejected": _decision,
    "approval.lines_rejected": _decision,
    "approval.answered": _decision,
    "breaker.opened": _breaker,
    "breaker.closed": _breaker,
    "user.changed": lambda e: "{who} changed the account of {user}: {changes}",
    "user.sign_in_refused": _refusal,
}
