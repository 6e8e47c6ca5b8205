"""Values that people type into a field whose type only the app knows."""

from contextlib import suppress

from agentops.sdk.money import parse_money
from agentops.sdk.values import UNTYPED, Codec, Json, parse


def readings(text: str) -> list[Json]:
    """What the text could mean, likeliest first. An empty field means nothing."""
    if not (text := text.strip()):
        return []
    found = []
    with suppress(ValueError):
        found.append(parse(text))
    found.append(text)
    with suppress(ValueError):
        found.append(UNTYPED.encode(parse_money(text)))
    return found


def fitting(codec: Codec, candidates: list[Json]) -> Json:
    for candidate in candidates:
        with suppress(Exception):  # Also the app's own validators.
            codec.decode(candidate)
            return candidate
    # Whoever validates it will say what is wrong.
    return candidates[0]
