"""The errors that the engine itself gives a step or a task, and the reasons why a task is paused.

They are stored with their English, which workflow code and the API get, and with their code, from
which pages translate them. An exception carries one as its only argument.
"""

from agentops.sdk.errors import describe_error, message_of
from agentops.sdk.http.url_masking import mask_urls
from audit.messages import Message, Wording, cleaned


class ErrorText(Wording):
    """A step's or a task's error, or a part of one. A value named `error` is a whole error."""

    # A step's error begins with its kind. See `of_kind`.
    KIND_REJECTED = "Rejected: {why}"
    KIND_SENT_BACK = "SentBack: {why}"
    KIND_DENIED = "Denied: {why}"
    KIND_EXPIRED = "Expired: {why}"
    KIND_LOOP_DETECTED = "LoopDetected: {why}"
    KIND_STOPPED = "Stopped: {why}"
    KIND_CHECK_FAILED = "CheckFailed: {why}"
    KIND_BREAKER_OPEN = "BreakerOpen: {why}"
    KIND_TOO_DEEP = "TooDeep: {why}"
    KIND_TIMEOUT = "Timeout: {why}"
    KIND_INTERRUPTED = "Interrupted: {why}"
    KIND_NOT_CALLED = "NotCalled: {why}"
    KIND_UNSTORABLE = "Unstorable: {why}"

    # Why people have not let a call go.
    CHECKER_SAID = "{person} said: {comment}"
    CHECKER_SAID_NOTHING = "{person} said"
    CHECKER_RECALLED = "{person} recalled it"
    CHECKER_RECALLED_BECAUSE = "{person} recalled it: {comment}"
    NOBODY_DECIDED = "nobody decided it in time"
    NOBODY_DECIDED_HIGH_RISK = "nobody decided this high-risk call in time"
    NOBODY_ANSWERED = "nobody answered in time"

    # Why an attempt has no answer.
    NO_ANSWER_WITHIN = "no answer within {seconds} s"
    NO_ANSWER_FROM_HOST = "its host gave no answer within {seconds} s"
    NOT_TAKEN_BY_HOST = "no process of {host} has taken it"
    NO_REPORT_FROM_AGENT = "its agent never reported"
    WORKER_WENT_SILENT = "its worker stopped answering"
    TOO_LATE_TO_CALL = "too little of its time was left, so the tool was not called"
    RESULT_NOT_STORED = "{tool} ran, but its result cannot be stored: {cause}"

    # Other reasons why a step has failed.
    TASK_ENDED_FIRST = "the task ended first"
    GO_AHEAD_NOT_CLAIMED = "its go-ahead was not claimed in time"
    NO_EVENT_IN_TIME = "no event {name} came in time"
    NESTED_TOO_DEEP = "tasks nest {depth} deep at most"
    CHECK_DOES_NOT_HOLD = "the check of {tool} does not hold"
    CHECK_RAISED = "its check raised {cause}"
    TOOLS_BREAKER_IS_OPEN = "the breaker of the tool {tool} is open. {reason}"

    # What a workflow gets for a call that has failed.
    CALL_FAILED = "{tool}: {error}"
    FALLBACK_FAILED_TOO = "{first}; then {last}"
    TOO_FEW_CHILDREN = "run.join: {completed} of {count} completed, and it needs {needed}."

    # Why a task ends.
    TASK_CANCELLED_BY = "Cancelled by {person}."
    TASK_CANCELLED_BECAUSE = "Cancelled by {person}: {reason}"
    TASK_RERUN_BY = "Run again as {task} by {person}."
    TASK_RERUN_BECAUSE = "Run again as {task} by {person}: {reason}"
    OPERATOR_ENDED_IT = "{error}. {note}"
    ANCESTOR_IS_ENDING = "Stopped, because {task} is ending."
    MISSED_ITS_JOIN = "It did not finish before its join ran out."
    WORKED_TOO_LONG = "the task has worked for its limit of {seconds} s."
    TOO_MANY_STEPS = (
        "The task used up its budget of {budget} steps. "
        "A workflow that has to go on for longer can call run.continue_as_new."
    )
    NOBODY_IS_ASKED = "It may have run, and nobody is asked whether it did."
    DRY_RUN_ENDS_HERE = (
        "The dry run ends at step {position}, for which the original has no outcome."
    )

    # Why a task or a schedule is paused.
    WORK_PAUSED_BY = "Paused by {person}."
    WORK_PAUSED_BECAUSE = "Paused by {person}: {reason}"
    PAUSED_BY_THE_ENGINE = "Paused, because {reason}"
    WORKERS_KEEP_GOING_SILENT = "{count} workers in a row went silent while they held it."
    CHAIN_NEVER_WAITS = "{count} tasks in a row have continued as new without waiting."

    # Why an agent is stopped.
    AGENT_STOPPED = "{kind}: the agent was stopped, because {why}."
    AGENT_STEPS_SPENT = "its budget of {budget} steps is spent"
    AGENT_TOKENS_SPENT = "its budget of {budget} tokens is spent"
    AGENT_MONEY_SPENT = "its budget of {budget} USD is spent"
    AGENT_TOKENS_UNKNOWN = "it has a token budget, and its model reports no usage"
    AGENT_COST_UNKNOWN = "it has a cost budget, and its model reports no usage"
    AGENT_PRICE_UNKNOWN = "it has a cost budget, and its model has no entry in prices="
    AGENT_KEPT_REPEATING = "it kept repeating its call of {tool}"
    AGENT_KEPT_PROPOSING = "it kept proposing a refused call of {tool}"
    AGENT_KEPT_BEING_REFUSED = "{tool} was refused or unanswered in {count} turns in a row"
    AGENT_MAY_NOT_ASK = "it may not ask its model: {cause}"

    # An agent whose model has failed.
    NO_MODEL_LEFT = "No model is left. {cause}"
    UNUSABLE_REPLIES = "{model} gave {count} unusable replies in a row: {flaw}"
    MODEL_STOOD_IN = "{model} stood in, after {cause}"
    PRESET_ANSWER_GIVEN = "This is the agent's preset answer. {cause}"
    OPERATORS_ANSWER_GIVEN = "An operator supplied the answer. {cause}"
    OPERATORS_ANSWER_UNFIT = "The answer that was supplied does not fit: {mistake} {cause}"

    # Plans. The first one has to begin with `PlanStep.error_prefix`.
    PLAN_STEP_FAILED = "The plan's step {id}: {kind}: {why}"
    PLAN_REPEATS_USED_UP = "{condition} did not hold after {count} calls"
    PLAN_CONDITION_UNDECIDABLE = "{condition} could not be evaluated: {cause}"
    PLAN_RESULT_NOT_STORED = "The plan ran, but its result cannot be stored: {cause}"
    PLAN_STEP_LACKS_RESULT = "Skipped {id}: it needs the result of {other}"
    PLAN_STEP_NOT_NEEDED = "Skipped {id}: its condition does not hold"
    PLAN_STEP_WAS_OPTIONAL = "Skipped {id}: it is optional, and failed with {cause}"
    PLAN_STEP_HAS_NO_LINES = "Skipped {id}: its list is empty"


# By an `ErrorKind`, or by the name of an exception that the engine makes in a tool's place.
KINDS = {
    "Rejected": ErrorText.KIND_REJECTED,
    "SentBack": ErrorText.KIND_SENT_BACK,
    "Denied": ErrorText.KIND_DENIED,
    "Expired": ErrorText.KIND_EXPIRED,
    "LoopDetected": ErrorText.KIND_LOOP_DETECTED,
    "Stopped": ErrorText.KIND_STOPPED,
    "CheckFailed": ErrorText.KIND_CHECK_FAILED,
    "BreakerOpen": ErrorText.KIND_BREAKER_OPEN,
    "TooDeep": ErrorText.KIND_TOO_DEEP,
    "Timeout": ErrorText.KIND_TIMEOUT,
    "Interrupted": ErrorText.KIND_INTERRUPTED,
    "NotCalled": ErrorText.KIND_NOT_CALLED,
    "Unstorable": ErrorText.KIND_UNSTORABLE,
}


def of_kind(kind: str, why: str) -> Message:
    """Return a step's error, such as "Expired: nobody decided it in time"."""
    return KINDS[kind](why=why)


def paused_by(person: str, reason: str) -> Message:
    """Return the note of a task or a schedule that a person has paused."""
    if reason:
        return ErrorText.WORK_PAUSED_BECAUSE(person=person, reason=reason)
    return ErrorText.WORK_PAUSED_BY(person=person)


def text_of(error: BaseException) -> str:
    """Return `str(error)`, as a message if the error was made with one."""
    return _message_in(error) or str(error)


def masked_text_of(error: BaseException) -> str:
    """Return what `message_of` does, as a message if the error was made with one."""
    message = _message_in(error)
    return cleaned(message, mask_urls) if message else message_of(error)


def describe(error: BaseException) -> str:
    """Return what `describe_error` does, as a message if the engine has made the error."""
    text, kind, message = describe_error(error), type(error).__name__, _message_in(error)
    # The two differ if the text has been cut short or masked.
    if message and kind in KINDS and (described := of_kind(kind, message)) == text:
        return described
    return text


def _message_in(error: BaseException) -> Message | None:
    # A workflow may have caught the error, and given it other arguments or another `__str__`.
    args = error.args
    is_ours = len(args) == 1 and isinstance(args[0], Message)
    return args[0] if is_ours and message_of(error) == mask_urls(args[0]) else None
