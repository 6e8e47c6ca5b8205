"""The trail's own tables, the list of actions that is derived from them, and files."""

from audit.models.actions import (
    UNDOING_OUTCOMES,
    Action,
    ActionEvent,
    ActionKind,
    Outcome,
    label_in,
)
from audit.models.files import FileChunk, FileContent, FileMention
from audit.models.trail import (
    READABLE_TIMES,
    VERIFICATION_ACTIONS,
    Archive,
    Event,
    Follower,
    Head,
    Leaf,
    LegalHold,
    Node,
    Pending,
    Retention,
    Seal,
    Tally,
    VerificationState,
)

__all__ = [
    "READABLE_TIMES",
    "UNDOING_OUTCOMES",
    "VERIFICATION_ACTIONS",
    "Action",
    "ActionEvent",
    "ActionKind",
    "Archive",
    "Event",
    "FileChunk",
    "FileContent",
    "FileMention",
    "Follower",
    "Head",
    "Leaf",
    "LegalHold",
    "Node",
    "Outcome",
    "Pending",
    "Retention",
    "Seal",
    "Tally",
    "VerificationState",
    "label_in",
]
