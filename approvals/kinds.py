"""The kinds of request, who decides each of them, and what they can choose."""

from dataclasses import dataclass
from enum import StrEnum

from django.utils.translation import gettext_lazy


class Kind(StrEnum):
    """What a request asks. `Approval.kind` stores the value."""

    # May this call run?
    CALL = "call"
    # May these calls run? Its votes are counted in its tranches.
    BATCH = "batch"
    # Did this call happen?
    OUTCOME = "outcome"
    # A call has failed. What now?
    ESCALATION = "escalation"
    # A workflow's own question.
    QUESTION = "question"
    # May this policy take effect, or may the kill switch be released?
    CHANGE = "change"


# The requests in which a person is asked to get a task out of trouble.
RESCUE_KINDS = [Kind.OUTCOME, Kind.ESCALATION]


class Choice(StrEnum):
    """What a checker decides. `Decision.choice` stores the value."""

    APPROVE = "approve"
    REJECT = "reject"
    EDIT = "edit"
    SEND_BACK = "send_back"
    # Takes an approval back during its undo window.
    RECALL = "recall"
    # What an approval of a batch is stored as, if it drops every line that it was about.
    DROP = "drop"
    HAPPENED = "happened"
    DID_NOT_HAPPEN = "did_not_happen"
    RETRY = "retry"
    SUPPLY = "supply"
    ROLL_BACK = "roll_back"
    FAIL = "fail"
    ANSWER = "answer"


@dataclass(frozen=True)
class KindRules:
    """The role that decides a kind of request, and the choices that it has."""

    role: str
    decisions: tuple[Choice, ...]
    # It asks for a preference and allows nothing, so a maker may give it.
    open_to_makers: bool = False


KINDS: dict[str, KindRules] = {
    Kind.CALL: KindRules(
        "reviewer", (Choice.APPROVE, Choice.REJECT, Choice.EDIT, Choice.SEND_BACK)
    ),
    Kind.BATCH: KindRules("reviewer", (Choice.APPROVE, Choice.REJECT)),
    Kind.OUTCOME: KindRules("operator", (Choice.HAPPENED, Choice.DID_NOT_HAPPEN)),
    Kind.ESCALATION: KindRules(
        "operator", (Choice.RETRY, Choice.SUPPLY, Choice.ROLL_BACK, Choice.FAIL)
    ),
    Kind.QUESTION: KindRules("reviewer", (Choice.ANSWER,), open_to_makers=True),
    Kind.CHANGE: KindRules("operator", (Choice.APPROVE, Choice.REJECT)),
}
OPEN_TO_MAKERS = [kind for kind, rules in KINDS.items() if rules.open_to_makers]
# These choices need a comment, because the maker is owed the reason. Each has the error for that.
NEED_COMMENT = {
    Choice.REJECT.value: gettext_lazy("Say in a comment why you reject it."),
    Choice.SEND_BACK.value: gettext_lazy("Say in a comment why you send it back."),
}
MAX_COMMENT_CHARS = 2000

# A request for a change has one of these in `Approval.tool`.
POLICY_CHANGE = "policy"
KILL_SWITCH_RELEASE = "kill_switch"
