"""Finds and shows the characters that could hide or reorder what a reviewer reads."""

import json
import re
import unicodedata

# Controls, formats, surrogates, private use, and separators.
INVISIBLE_CATEGORIES = {"Cc", "Cf", "Cs", "Co", "Zl", "Zp", "Zs"}
ORDINARY_WHITESPACE = " \n\t\N{IDEOGRAPHIC SPACE}"
# Letters, marks and a symbol that draw nothing: fillers, variation selectors, blank Braille.
BLANK = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2065\u2800\u3164\ufe00-\ufe0f\uffa0"
    "\ufff0-\ufff8\U000e0000-\U000e0fff]"
)


def found_in(text: str) -> bool:
    """Return whether the text has any invisible character."""
    return reveal(text) != text


def reveal(text: str) -> str:
    """Return the text with each invisible character replaced by its JSON escape."""
    # Nearly all text has none, and this test is much quicker than the loop below.
    if text.replace("\n", "").isprintable() and not BLANK.search(text):
        return text
    return "".join(_escape(char) if _is_invisible(char) else char for char in text)


def _is_invisible(char: str) -> bool:
    if char in ORDINARY_WHITESPACE:
        return False
    return unicodedata.category(char) in INVISIBLE_CATEGORIES or bool(BLANK.match(char))


def _escape(char: str) -> str:
    # JSON need not escape DEL.
    return r"\u007f" if char == "\x7f" else json.dumps(char)[1:-1]
