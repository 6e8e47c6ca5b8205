"""The templates from which `event_sentences` makes the sentence of each event.

`{who}` is the actor and `{call}` is what the event's call does. Any other name is a field of the
body. In every language, `{call}` stands at the end and after a colon, so that it can be left out.
"""

from django.utils.translation import gettext_lazy, pgettext_lazy

SENTENCES = {
    "task.started": gettext_lazy("A worker took up the task"),
    "task.waiting": gettext_lazy("The task waited for {cause_of_wait}"),
    "task.taken_over": gettext_lazy(
        "Another worker took the task over, because the first went silent"
    ),
    "task.paused": gettext_lazy("{who} paused the task"),
    "task.resumed": gettext_lazy("{who} resumed the task"),
    "task.event_sent": gettext_lazy("{who} sent the task the event “{event}”"),
    "task.rolling_back": gettext_lazy("The task began to undo what it had done"),
    "task.run_again": gettext_lazy("{who} ran the task again"),
    "task.dry_run_started": gettext_lazy(
        "{who} started a dry run of the task, which has no effect"
    ),
    "task.continued": gettext_lazy("The task continued as a new task, {continued_as}"),
    "task.pruned": gettext_lazy(
        "The task's working records were deleted. The trail keeps its events"
    ),
    "task.completed": gettext_lazy("The task completed"),
    "task.failed": gettext_lazy("The task failed"),
    "task.rolled_back": gettext_lazy("The task ended, rolled back"),
    "task.cancelled": gettext_lazy("The task ended, cancelled"),
    "attempt.started": gettext_lazy("Sent: {call}"),
    "attempt.succeeded": gettext_lazy("Done: {call}"),
    "attempt.failed": gettext_lazy("A try failed: {call}"),
    "attempt.in_doubt": gettext_lazy(
        "A try ended without an answer, and may have happened: {call}"
    ),
    "attempt.answered_late": gettext_lazy("A try that had been given up answered late: {call}"),
    "step.unknown": gettext_lazy("Outcome unknown: {call}"),
    "step.simulated": gettext_lazy("Not made, because this is a dry run: {call}"),
    "step.unchecked": gettext_lazy("The check before it could not be made: {call}"),
    "step.contradicted": gettext_lazy("It had been ruled out, but it did happen: {call}"),
    "step.reopened": gettext_lazy("{settled_by} confirmed that it did not happen: {call}"),
    "approval.revised": gettext_lazy("It was put to review again: {call}"),
    "approval.edited": gettext_lazy("{who} edited it to read: {call}"),
    "approval.delayed": gettext_lazy("The time for recalling it was extended: {call}"),
    "approval.reminded": gettext_lazy("Its reviewers were reminded: {call}"),
    "approval.overdue": gettext_lazy("Its decision was overdue: {call}"),
    "approval.sent_back": gettext_lazy("{who} sent it back: {call}"),
    "approval.expired": gettext_lazy("Nobody decided it in time: {call}"),
    "approval.withdrawn": gettext_lazy("The request was withdrawn: {call}"),
    "batch.lines_listed": gettext_lazy("Lines of a batch were listed"),
    "batch.lines_denied": gettext_lazy("The policy denied part of a batch: {lines}"),
    "batch.lines_started": gettext_lazy("Lines of a batch were started"),
    "batch.lines_expired": gettext_lazy(
        "Nobody decided some lines of a batch in time. Lines: {count}"
    ),
    "batch.stopped": gettext_lazy(
        "{who} stopped the rest of a batch. Lines that were open: {count}"
    ),
    "schedule.paused": gettext_lazy("{who} paused the schedule of {workflow}"),
    "schedule.resumed": gettext_lazy("{who} resumed the schedule of {workflow}"),
    "schedule.skipped": gettext_lazy("A scheduled run of {workflow} was skipped"),
    "agent.configured": gettext_lazy(
        "The agent {agent} first asked {model} with these instructions and tools"
    ),
    "policy.applied": gettext_lazy("{who} put version {policy_version} of the policy in force"),
    "breaker.probe_failed": gettext_lazy(
        "A trial call failed, so the breaker of {name} stayed open"
    ),
    "channel.added": gettext_lazy("{who} added the notification channel {channel}"),
    "channel.changed": gettext_lazy("{who} changed the language of the channel {channel}"),
    "channel.removed": gettext_lazy("{who} removed the notification channel {channel}"),
    "kill_switch.tripped": gettext_lazy("{who} halted all agents"),
    "kill_switch.left_in_flight": gettext_lazy(
        "Calls of the team {team} were in flight when {who} halted"
    ),
    "kill_switch.released": gettext_lazy("{who} released the halt"),
    "audit.exported": gettext_lazy("{who} exported from the trail, as {format}"),
    "audit.verified": gettext_lazy("{who} verified the trail, and found it as it was sealed"),
    "audit.verification_failed": gettext_lazy(
        "{who} verified the trail, and found it not as it was sealed"
    ),
    "audit.archived": gettext_lazy("{who} moved events to the archive {archive}"),
    "audit.restored": gettext_lazy("{who} restored the archive {archive}"),
    "audit.destroyed": gettext_lazy("{who} destroyed the archive {archive}, whose time was up"),
    "audit.hold_placed": gettext_lazy("{who} placed the legal hold {hold}"),
    "audit.hold_lifted": gettext_lazy("{who} lifted the legal hold {hold}"),
    "backup.started": gettext_lazy("{who} started a backup"),
    "backup.restored": gettext_lazy("{who} restored the database from a backup as of {as_of}"),
    "user.added": gettext_lazy("{who} added the user {user} (roles: {roles})"),
    "user.changed": gettext_lazy("{who} changed the account of {user}: {changes}"),
    "user.signed_in": gettext_lazy("{who} signed in"),
    "user.signed_out": gettext_lazy("{who} signed out"),
    "user.password_changed": gettext_lazy("{who} changed their password"),
    "user.linked": gettext_lazy("{who} was linked to an account at the sign-in provider"),
    "user.second_factor_added": gettext_lazy("{who} added a second factor"),
    "user.second_factor_removed": gettext_lazy("{who} removed their second factor"),
    "user.recovery_codes_renewed": gettext_lazy("{who} renewed their recovery codes"),
    "alert.opened": gettext_lazy("An alert was opened: {summary}"),
    "alert.acknowledged": gettext_lazy("{who} acknowledged the alert: {summary}"),
    "alert.resolved": gettext_lazy("An alert was resolved: {summary}"),
    "deputy.named": gettext_lazy("{who} named {deputy} as the deputy of {user}"),
    "deputy.ended": gettext_lazy("{who} ended the time of {deputy} as the deputy of {user}"),
    "token.created": gettext_lazy("{who} made an API token for {user}"),
    "token.revoked": gettext_lazy("{who} revoked API tokens of {user}"),
}
# These take the place of the above if the call only reads, or is the undoing of another.
ABOUT_A_READ = {
    "attempt.started": gettext_lazy("Began to read: {call}"),
    "attempt.succeeded": gettext_lazy("Read: {call}"),
}
ABOUT_AN_UNDOING = {
    "attempt.started": gettext_lazy("Sent the request to undo: {call}"),
    "attempt.succeeded": gettext_lazy("Undone: {call}"),
    "attempt.failed": gettext_lazy("A try to undo it failed: {call}"),
    "attempt.in_doubt": gettext_lazy("A try to undo it ended without an answer: {call}"),
    "step.unknown": gettext_lazy("It may or may not have been undone: {call}"),
    "step.reopened": gettext_lazy("{settled_by} confirmed that it was not undone: {call}"),
    "step.succeeded": gettext_lazy("Undone, as {settled_by} confirmed: {call}"),
    "step.failed": gettext_lazy("Not undone: {call}"),
    "approval.requested": gettext_lazy("An operator was asked about undoing it: {call}"),
}
REQUESTS = {
    "call": gettext_lazy("Approval was asked for: {call}"),
    "batch": gettext_lazy("Approval was asked for a batch: {call}"),
    "change": gettext_lazy("{who} asked for a second operator's approval: {call}"),
    "outcome": gettext_lazy("An operator was asked whether it happened: {call}"),
    "escalation": gettext_lazy("An operator was asked what to do next: {call}"),
    "question": gettext_lazy("The task asked: {call}"),
}
RUN_METHODS = {
    "run.now": gettext_lazy("The task read the time"),
    "run.note": gettext_lazy("The task left a note"),
    "run.commit": gettext_lazy("The task passed its point of no return"),
    "run.patched": gettext_lazy("The task took the new way through its changed code"),
    "run.sleep": gettext_lazy("The task finished its wait"),
    "run.wait_for": gettext_lazy("The event that the task waited for came"),
    "run.spawn": gettext_lazy("The task started a child task"),
    "run.join": gettext_lazy("The task's children had all ended"),
    "run.batch": gettext_lazy("Every line of the batch had its outcome"),
    "run.ask": gettext_lazy("The task went on with the answer to: {call}"),
    "run.escalate": gettext_lazy("The task went on after: {call}"),
}
WAITS = {
    "approval": pgettext_lazy("waited for", "an approval"),
    "outcome": pgettext_lazy("waited for", "the outcome of a call"),
    "person": pgettext_lazy("waited for", "a person"),
    "timer": pgettext_lazy("waited for", "a timer"),
    "event": pgettext_lazy("waited for", "an event"),
    "children": pgettext_lazy("waited for", "its children"),
    "turn": pgettext_lazy("waited for", "an earlier turn of its conversation"),
    "host": pgettext_lazy("waited for", "the application that hosts its tool"),
    "kill_switch": pgettext_lazy("waited for", "the release of the halt"),
    "breaker": pgettext_lazy("waited for", "a breaker to close"),
    "limit": pgettext_lazy("waited for", "room under a limit"),
    "pause": pgettext_lazy("waited for", "someone to resume it"),
    "code": pgettext_lazy("waited for", "a developer"),
}
ENDINGS = {
    "fail": gettext_lazy("The task was to fail"),
    "roll_back": gettext_lazy("The task was to be rolled back"),
    "cancel": gettext_lazy("The task was to be cancelled"),
    "cancel_and_undo": gettext_lazy("The task was to be cancelled and undone"),
    "stop": gettext_lazy("The task was stopped by its parent"),
}
DECISIONS = {
    "approve": pgettext_lazy("decided", "approved it"),
    "reject": pgettext_lazy("decided", "rejected it"),
    "happened": pgettext_lazy("decided", "said that it happened"),
    "did_not_happen": pgettext_lazy("decided", "said that it did not happen"),
    "retry": pgettext_lazy("decided", "had it tried again"),
    "supply": pgettext_lazy("decided", "supplied the outcome"),
    "roll_back": pgettext_lazy("decided", "chose to roll back"),
    "fail": pgettext_lazy("decided", "let the task fail"),
    "answer": pgettext_lazy("decided", "answered"),
    "edit": pgettext_lazy("decided", "edited it"),
    "send_back": pgettext_lazy("decided", "sent it back"),
    "recall": pgettext_lazy("decided", "recalled it"),
    "drop": pgettext_lazy("decided", "dropped every line that was theirs to decide"),
}
# The same choices mean something else if it is an undoing that is in trouble.
DECISIONS_ON_AN_UNDOING = {
    "happened": pgettext_lazy("decided", "said that it was undone"),
    "did_not_happen": pgettext_lazy("decided", "said that it was not undone"),
    "supply": pgettext_lazy("decided", "undid it by hand"),
    "roll_back": pgettext_lazy("decided", "left it in effect, and had the rest undone"),
    "fail": pgettext_lazy("decided", "left it in effect, and stopped the undoing"),
}
# By the choice, and whether more approvals were needed after it.
DECISIONS_ON_A_BATCH = {
    ("approve", False): gettext_lazy("{who} approved {count} of its lines: {call}"),
    ("approve", True): gettext_lazy(
        "{who} approved {count} of its lines, and more approvals were needed: {call}"
    ),
    ("reject", False): gettext_lazy("{who} rejected {count} of its lines: {call}"),
    ("recall", False): gettext_lazy("{who} recalled {count} of its lines: {call}"),
}
# By the event and the breaker's scope.
BREAKERS = {
    ("breaker.opened", "tool"): gettext_lazy("{who} opened the breaker of the tool {name}"),
    ("breaker.closed", "tool"): gettext_lazy("{who} closed the breaker of the tool {name}"),
    ("breaker.opened", "workflow"): gettext_lazy("{who} opened the breaker of the workflow {name}"),
    ("breaker.closed", "workflow"): gettext_lazy("{who} closed the breaker of the workflow {name}"),
    ("breaker.opened", "team"): gettext_lazy("{who} stopped the team {name}"),
    ("breaker.closed", "team"): gettext_lazy("{who} resumed the team {name}"),
}
REFUSED_BY = {
    "password": gettext_lazy("the password was wrong"),
    "code": gettext_lazy("the second factor's code was wrong"),
    "provider": gettext_lazy("the provider's account is not allowed here"),
}
