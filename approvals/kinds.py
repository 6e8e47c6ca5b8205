from dataclasses import dataclass


@dataclass(frozen=True)
class KindRules:
    role: str
    decisions: tuple[str, ...]
    # It asks for a preference and allows nothing, so a maker may give it.
    open_to_makers: bool = False


KINDS = {
    "call": KindRules(role="reviewer", decisions=("approve", "reject", "edit", "send_back")),
    "outcome": KindRules(role="operator", decisions=("happened", "did_not_happen")),
    "escalation": KindRules(role="operator", decisions=("retry", "supply", "roll_back", "fail")),
    "question": KindRules(role="reviewer", decisions=("answer",), open_to_makers=True),
    "change": KindRules(role="operator", decisions=("approve", "reject")),
}
OPEN_TO_MAKERS = [name for name, kind in KINDS.items() if kind.open_to_makers]
# Whoever made the request is owed the reason.
NEED_COMMENT = {"reject": "reject it", "send_back": "send it back"}
MAX_COMMENT_CHARS = 2000

# What such a request has in place of a tool.
POLICY_CHANGE = "policy"
KILL_SWITCH_RELEASE = "kill_switch"
