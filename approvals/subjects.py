"""What a request is about. `Approval.subject` stores one of these as JSON."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import Any, Self, TypedDict

from audit import messages


@dataclass(frozen=True)
class StepSubject:
    """A step of a task: a call, an unknown outcome, an escalation or a question."""

    # The step's position in its task.
    step: int
    # The call's arguments, as they are stored. For a question: its text and its options. For a
    # batch: its title, and the count, the totals and the digest of the lines that are kept.
    args: dict[str, Any]
    amount: str | None
    is_undo: bool
    # How often reviewers have edited the arguments.
    edits: int
    # For a call: the grounds of its reasons, and the version of the policy that gave them.
    grounds: list[str] = field(default_factory=list)
    policy_version: int | None = None
    # The JSON of each file that its checkers are shown.
    evidence: list[dict[str, Any]] = field(default_factory=list)

    def to_json(self) -> dict[str, Any]:
        return dict(vars(self))


class ChangedVerdict(TypedDict):
    """A recent call that a proposed policy would have judged differently."""

    task: str
    summary: str
    was: str
    would_be: str


class AccessChange(TypedDict):
    """Some work that other people would see under a proposed policy."""

    work: str
    gain: list[str]
    lose: list[str]


@dataclass(frozen=True)
class PolicyPreview:
    """What a proposed policy changes."""

    diff: list[str]
    warnings: list[str]
    # How many recent calls were judged under both policies.
    calls: int
    differences: list[ChangedVerdict]
    access: list[AccessChange] = field(default_factory=list)


def _sentences_of(preview: dict[str, Any], convert: Callable[[Any], Any]) -> dict[str, Any]:
    """Return the fields of a preview that have our sentences, with each of those converted."""
    return {
        "warnings": list(map(convert, preview["warnings"])),
        "differences": [
            each | {key: convert(each[key]) for key in ("summary", "was", "would_be")}
            for each in preview["differences"]
        ],
        "access": [each | {"work": convert(each["work"])} for each in preview["access"]],
    }


@dataclass(frozen=True)
class PolicySubject:
    """A new policy that an operator has proposed."""

    source: str
    reason: str
    preview: PolicyPreview

    def to_json(self) -> dict[str, Any]:
        args, preview = {"source": self.source, "reason": self.reason}, asdict(self.preview)
        # The preview is stored as English. Pages translate it from these codes.
        codes = _sentences_of(preview, messages.to_json)
        return {"args": args, "preview": preview, "messages": codes}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        preview = stored["preview"]
        if codes := stored.get("messages"):
            preview = preview | _sentences_of(codes, messages.from_json)
        return cls(**stored["args"], preview=PolicyPreview(**preview))


@dataclass(frozen=True)
class ReleaseSubject:
    """A release of the kill switch that an operator has asked for."""

    reason: str
    # Who tripped the switch, and why.
    halt: str

    def to_json(self) -> dict[str, Any]:
        return {"args": {"reason": self.reason}, "halt": messages.to_json(self.halt)}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        return cls(stored["args"]["reason"], messages.from_json(stored["halt"]))


Subject = StepSubject | PolicySubject | ReleaseSubject
