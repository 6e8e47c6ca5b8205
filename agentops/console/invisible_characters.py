"""Characters that could hide or reorder what a reviewer reads."""

import json
import re
import unicodedata

# Controls, formats, surrogates, private use, and the separators other than a plain space.
CATEGORIES = {"Cc", "Cf", "Cs", "Co", "Zl", "Zp", "Zs"}
SEEN = " \n\t\N{IDEOGRAPHIC SPACE}"
# Letters, marks and a symbol that draw nothing: fillers, variation selectors, blank Braille.
BLANK = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2065\u2800\u3164\ufe00-\ufe0f\uffa0"
    "\ufff0-\ufff8\U000e0000-\U000e0fff]"
)


def found_in(text: str) -> bool:
    return spelt_out(text) != text


def spelt_out(text: str) -> str:
    if text.replace("\n", "").isprintable() and not BLANK.search(text):
        return text
    return "".join(
        json.dumps(c)[1:-1].replace("\x7f", r"\u007f") if _is_unseen(c) else c for c in text
    )


def _is_unseen(c: str) -> bool:
    return c not in SEEN and (unicodedata.category(c) in CATEGORIES or bool(BLANK.match(c)))
