from dataclasses import dataclass


@dataclass(frozen=True)
class Kind:
    role: str
    decisions: tuple[str, ...]


KINDS = {
    "call": Kind(role="reviewer", decisions=("approve", "reject")),
    "outcome": Kind(role="operator", decisions=("happened", "did_not_happen")),
}
# Whoever made the request is owed the reason.
NEED_COMMENT = {"reject"}
MAX_COMMENT_CHARS = 2000
