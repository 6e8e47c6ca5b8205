"""Values that people type into a field whose type only the app knows."""

import re
from contextlib import suppress

from agentops.sdk.values import Json, parse

# Commas count only as thousands: "12,50 EUR" is refused, and never read as 1250.
MONEY = re.compile(r"(-?(?:[1-9]\d{0,2}(?:,\d{3})+|\d+)(?:\.\d+)?)\s*([A-Za-z]{3})")


def readings(text: str) -> list[Json]:
    """What the text could mean, likeliest first. An empty field means nothing."""
    if not (text := text.strip()):
        return []
    found = []
    with suppress(ValueError):
        found.append(parse(text))
    found.append(text)
    if money := MONEY.fullmatch(text):
        found.append({"amount": money[1].replace(",", ""), "currency": money[2]})
    return found
