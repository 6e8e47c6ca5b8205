"""The wording of the notes on tasks and steps. `audit.messages` says how they are stored.

Renaming a member takes a migration; rewording one does not.
"""

from audit.messages import Wording


class WaitingNote(Wording):
    """What exactly a waiting task waits for."""

    NEXT_CALL = "Next: {summary}"
    BREAKER_OPEN = "Next: {summary}. For now the breaker of the {scope} {name} is open. {reason}"
    LIMIT_USED_UP = 'Next: {summary}. The limit "{name}" of {size} is used up.'
    # The `summary` of the three above, for a call that is in doubt.
    FIND_OUT = "find out whether this has happened: {summary}"
    CAN_BE_RECALLED = "Approved, and can still be recalled: {summary}"
    RETRY = "Attempt {number} of {tool}, after {error}"
    LOST_ITS_WORKER_TWICE = (
        "{tool} has lost its worker twice, so it waits its turn among such steps."
    )
    SAME_CALL_UNDER_WAY = "The same call is under way in task {task}."
    STUCK = "Stuck: {problem}"
    LINES_UNDER_WAY = "Its lines are under way: {summary}"
    EARLIER_TURN = "Turn {number} of its conversation has not ended yet."
    CHILDREN_STOPPING = "Its children are being stopped."

    # An outside agent's call.
    GO_AHEAD_OFFERED = "It may run, and waits for its agent to claim the go-ahead."
    GO_AHEAD_CLAIMED = "Its agent has the go-ahead, and has yet to report."

    # A hosted tool.
    HOST_TO_CLAIM = "The host {host} has yet to take {function}: {summary}"
    HOST_TO_REPORT = "The host {host} has taken {function}, and has yet to report: {summary}"

    # An unknown outcome.
    VERIFY_LATER = "{tool} may have happened. Its verify is asked once it can no longer land."
    ASK_OPERATOR_LATER = (
        "{tool} may have happened. An operator is asked once it can no longer land."
    )
    DID_IT_HAPPEN = "Did this happen? {summary}"

    # Today's code cannot go on with what is stored.
    NO_SUCH_WORKFLOW = "The worker has no workflow named '{name}'."
    NO_SUCH_TOOL = "The worker has no tool named '{name}'."
    DIFFERENT_CALL = "Step {position} was {was}, but the code now calls {now}."
    ENDS_EARLY = "The code now ends before {step}."
    RAISES_EARLY = "The code now raises {error} before {step}."
    CRASHED_AFTER_EFFECT = "After an effect, the workflow raised {error}"
    TOOL_CHANGED = "{tool} has changed since {step} was first tried."
    INPUT_DOES_NOT_FIT = "The task's input no longer fits the workflow: {error}"
    ARGUMENTS_DO_NOT_FIT = "The arguments of {step} no longer fit the tool: {error}"
    FALLBACK_DOES_NOT_FIT = "The arguments of {step} do not fit {tool}: {error}"
    RESULT_DOES_NOT_FIT = "The result of {step} no longer fits the tool: {error}"
    TASK_RESULT_DOES_NOT_FIT = "The result of {task} no longer fits its workflow: {error}"
    COMPENSATION_DOES_NOT_FIT = "{step} no longer fits its compensation: {error}"
    ENGINE_FAILED = "The engine failed with {error}"
    NOT_COMPARED = "Its replay did not end within {seconds} s, or lost the database."


class StepNote(Wording):
    """Where a step's outcome came from, if not from an attempt of its own."""

    VERIFIED_AS_DONE = "Its verify found that it happened."
    VERIFIED_AS_NOT_DONE = "Its verify found that it did not happen."
    LATE_SUCCESS = "Nothing more was tried, because {step} reported late that it succeeded."
    LAST_GOOD_USED = "Its last good result was used, {age} old."
    NOT_MADE_AGAIN = "Not made again: this is the result from task {task}."
    CARRIED_OVER = "Carried over from {task}."
    SENT_BY = "Sent by {person}."
    OPERATOR_CHOSE = "{person} chose to {choice}."
    RESULT_SUPPLIED = "{person} supplied the result."
    UNDONE_BY_HAND = "{person} undid it by hand."

    # In a dry run. `verdict` is one of the last three, or empty.
    RECORDED = "The outcome is that of step {position} of the original. {verdict}"
    NOT_RECORDED = "The original has no outcome for this, so the dry run ends here. {verdict}"
    WOULD_RUN = "The policy would allow it."
    WOULD_BE_REVIEWED = "The policy would send it to review: {reasons}"
    WOULD_BE_DENIED = "The policy would deny it."


class ReportLine(Wording):
    """A line of a final task's report."""

    THE_REST = "The rest of it"

    # Why the task is degraded.
    FALLBACK_STOOD_IN = "{fallback} stood in for {tool}, after {error}"
    TOOL_FAILED = "{tool} failed with {error}. {note}"
    WENT_ON_WITHOUT = "Went on without {error}"
    BLOCK_SKIPPED = "{label}: {error}"
    CHILD_DID_NOT_COMPLETE = "{child} did not complete: {error}"
    LINES_NOT_DONE = "Not every line of “{title}” was done: {counts}."
    CHILD_DEGRADED = "{child}: {note}"

    # Why a rollback has left an effect.
    KEPT_BY_COMMIT = "It came before a commit."
    KEPT_WITH_ITS_TASK = "Its task was spawned before a commit, or ended without undoing."
    KEPT_AS_SUPPLIED = "{note} Only they know what there is to undo."
    KEPT_FOR_ANOTHER_TASK = "Task {task} was given its result, and counts on it."
    IRREVERSIBLE_TOOL = "{tool} is irreversible."
    NO_COMPENSATION = "{tool} has no compensation."
    RESULT_WAS_LOST = "Its result was lost, and its compensation needs that."
    UNDOING_FAILED = "Undoing it failed with {error}"

    # What a person can do next.
    FOLLOW_CHILD = "Follow {child}, which was still at work when this task ended."
    CHECK_DEGRADED = "See whether the result will do, and make up for what was left out."
    FROM_A_BACKUP = (
        "It comes from a backup, and may have had effects since that are not listed here. "
        "Look in the other systems before you do any of it again."
    )
    SEE_PARENT = "See its parent, which may have got round this, or may be run again."
    CAN_BE_RERUN = "Mend the cause. An operator can then run it again from the failed step."
    SAFE_TO_SUBMIT_AGAIN = "Nothing of it remains in effect, so it is safe to submit again."
    SEE_ITS_MACHINE = "It may have run. Only the agent's own machine can show whether it did."
    CHECK_LATE_SUCCESS = (
        "A try that had been ruled out has reported success. Check the other system before you "
        "submit it again."
    )
    EFFECTS_REMAIN = "What is listed as done remains in effect. Keep it, or undo it by hand."
    EARLIER_TASKS_REMAIN = "It continues earlier tasks. What they did remains in effect."
    SEE_CONTINUATION = "See {task}, which continues this task."
    SEE_RERUN = "See {task}, which has taken over what was done."


class Summary(Wording):
    """What a step does, if no tool of an app says that."""

    UNDO_OF = "Undo: {summary}"
    ASK_MODEL = "Ask {model}"
    FOLLOW_PLAN = "Follow a plan: {tools}"

    # The methods of `Run`.
    READ_THE_TIME = "Read the time"
    COMMIT_EFFECTS = "Commit: nothing before this is undone"
    TAKE_NEW_CODE = "Take the new code for {name}"
    SLEEP_FOR = "Sleep for {length}"
    WAIT_FOR_EVENT = "Wait for the event {name}"
    START_CHILD = "Start the child task {workflow}"
    JOIN_ONE_CHILD = "Join {count} child task"
    JOIN_CHILDREN = "Join {count} child tasks"

    # An agent that has no description of its own.
    ANY_AGENT = "An agent. Say what it is to do."

    # In a dry run.
    WOULD_ASK_OPERATOR = "Ask an operator: {problem}"
    WOULD_JOIN = "Wait for child tasks"
    WOULD_SEND_BATCH = "A batch of {count} calls of {name}"


class TaskReason(Wording):
    """Why people are asked, beside what `approvals.reasons` has."""

    PLANS_ARE_REVIEWED = (
        "The agent's plans are reviewed. Approving this one approves none of its calls."
    )

    # What a rule about a new value comes to, for one call.
    FIRST_FOR_ARGUMENT = "First call of this kind for this {argument}."
    FIRST_WITH_VALUE = "First call of this kind with {argument} {value}."
    FIRST_TO_PAYEE = "First payment to {value}."
    FIRST_TO_PAYEE_BY_ROUTE = "First payment to {value} by this route."


class Withdrawal(Wording):
    """Why a task's request has been withdrawn, or cannot be approved."""

    ITS_TASK_IS_ENDING = "The task is ending."
    NOW_DENIED = "The policy now denies the call."
    REPLACED_BY_NEWER_REQUEST = "A newer request replaces it."
    PRECONDITION_GONE = "The call's precondition no longer holds."
    MADE_BY_OTHER_TASK = "The call has been made by task {task}."
    SUCCEEDED_AFTER_ALL = "{name} has succeeded after all."

    # The trail has these too, so they cannot quote the call.
    CALL_IS_OUTDATED = "The workflow's code has changed, and no longer gets to this request."
    BATCH_IS_OUTDATED = (
        "The workflow's code has changed, and no longer makes this batch. "
        "It cannot be approved, and no further line is sent."
    )
    ANCESTOR_IS_OUTDATED = (
        "The code of the task that started this one has changed, and no longer starts it. "
        "It cannot be approved."
    )


class Outage(Wording):
    """What is wrong with a host or a background job. Alerts store these too."""

    HOST_NOT_ASKING = "The host {host} is away: none of its processes is asking for work."
    HOST_LACKS_FUNCTIONS = "The host {host} is there, but none of its processes serves {functions}."
    JOB_FAILS = 'The background job "{job}" is failing.'
    JOB_FAILS_ON_ITEM = 'The background job "{job}" is failing on {item}.'
    JOB_FAILS_ON_ITEMS = 'The background job "{job}" is failing on {item} and {count} more.'


class Term(Wording):
    """Our own words that are values in the sentences above."""

    STEP_OF_TOOL = "step {position} ({name})"

    # What a breaker covers.
    COVERS_TOOL = "tool"
    COVERS_WORKFLOW = "workflow"
    COVERS_TEAM = "team"

    # What an operator has chosen.
    CHOICE_RETRY = "retry"
    CHOICE_ROLL_BACK = "roll back"
    CHOICE_FAIL = "fail"


SCOPES = {"tool": Term.COVERS_TOOL, "workflow": Term.COVERS_WORKFLOW, "team": Term.COVERS_TEAM}
