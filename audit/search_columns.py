"""Works out the columns that an event is searched by.

They are not sealed. Verification derives them again instead, so stored events depend on these
rules staying as they are.
"""

import re
from contextlib import suppress
from decimal import Decimal
from typing import Any, NamedTuple
from zlib import crc32

from audit.messages import MESSAGE_SUFFIX
from audit.text import folded, keys_and_values

# Nobody searches for a digest, a duration or the mark of a tally, and they would make up much of
# the index. What a reviewer was shown quotes other calls, whose searches must not find this one.
UNSEARCHED_KEYS = {"digest", "duration_ms", "shown", "tallied"}
VOTE_ACTIONS = {"approval.approved", "approval.voted"}
NOT_ASCII = re.compile(r"[^\x00-\x7f]")


class SearchColumns(NamedTuple):
    """The values of the `Event` fields with the same names."""

    search: str
    pairs: list[int] | None
    approvers: list[str] | None
    amount: Decimal | None
    currency: str
    team: str


def derive(action: str, actor: str, tool: str, body: dict[str, Any]) -> SearchColumns:
    """Return the search columns of an event with this content."""
    # The body's own keys are the same in every event, so they would match everything.
    values = [
        value
        for name, value in body.items()
        if name not in UNSEARCHED_KEYS and not name.endswith(MESSAGE_SUFFIX)
    ]
    text = folded("\n".join(dict.fromkeys([action, actor, tool, *keys_and_values(values)])))
    is_vote = action in VOTE_ACTIONS and not body.get("auto_approved")
    approvers = [actor] if is_vote else body.get("approved_by")
    return SearchColumns(
        text,
        character_pairs(text) or None,
        approvers or None,
        *_amount_and_currency(body.get("amount")),
        str(body.get("team", "")),
    )


def character_pairs(text: str) -> list[int]:
    """Return a hash of each character beyond ASCII, both alone and with the next one.

    They have an index of their own, because trigrams miss Chinese words of two characters, and in
    some locales all such text.
    """
    starts = [found.start() for found in NOT_ASCII.finditer(text)]
    pieces = {text[start : start + length] for start in starts for length in (1, 2)}
    # The shift makes the hash fit a signed 32-bit column.
    return sorted({crc32(piece.encode()) >> 1 for piece in pieces})


def _amount_and_currency(value: Any) -> tuple[Decimal | None, str]:
    with suppress(TypeError, KeyError, ArithmeticError):
        return Decimal(value["amount"]), value["currency"]
    return None, ""
