"""The columns that search uses, as they follow from an event."""

import re
from contextlib import suppress
from decimal import Decimal
from typing import Any, NamedTuple
from zlib import crc32

from audit.text import folded, keys_and_values

# Nobody searches for these, and they would make up much of the index.
UNSEARCHED = {"digest", "duration_ms"}
VOTES = {"approval.approved", "approval.voted"}
NOT_ASCII = re.compile(r"[^\x00-\x7f]")


class SearchColumns(NamedTuple):
    search: str
    pairs: list[int] | None
    approvers: list[str] | None
    amount: Decimal | None
    currency: str


def derive(action: str, actor: str, tool: str, body: dict[str, Any]) -> SearchColumns:
    # The body's own keys are the same in every event, so they would match everything.
    values = [value for name, value in body.items() if name not in UNSEARCHED]
    text = folded("\n".join(dict.fromkeys([action, actor, tool, *keys_and_values(values)])))
    is_vote = action in VOTES and not body.get("auto_approved")
    approvers = [actor] if is_vote else body.get("approved_by")
    return SearchColumns(
        text, character_pairs(text) or None, approvers or None, *_money(body.get("amount"))
    )


def character_pairs(text: str) -> list[int]:
    """Each character beyond ASCII, alone and with the next.

    Trigrams miss Chinese words of two characters, and in some locales all such text.
    """
    starts = [found.start() for found in NOT_ASCII.finditer(text)]
    pieces = {text[start : start + length] for start in starts for length in (1, 2)}
    return sorted({crc32(piece.encode()) >> 1 for piece in pieces})


def _money(value: Any) -> tuple[Decimal | None, str]:
    with suppress(TypeError, KeyError, ArithmeticError):
        return Decimal(value["amount"]), value["currency"]
    return None, ""
