"""Matches the names of tools and workflows against patterns such as "pay_*"."""

import re
from fnmatch import fnmatchcase


def matches(patterns: tuple[str, ...], name: str) -> bool:
    """Whether the name fits any of the patterns, in which only * and ? are special."""
    return any(fnmatchcase(name, pattern.replace("[", "[[]")) for pattern in patterns)


def as_regex(patterns: tuple[str, ...]) -> str | None:
    """Return a regular expression for the patterns that have a * or a ?, or None if none has.

    The database uses it where Python uses `matches`.
    """
    wild = [re.escape(pattern) for pattern in patterns if "*" in pattern or "?" in pattern]
    return f"^({'|'.join(wild)})$".replace(r"\*", ".*").replace(r"\?", ".") if wild else None
