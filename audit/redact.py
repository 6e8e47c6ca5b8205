"""Keeps secrets out of the trail, where they could never be removed.

A secret is found in three ways: by the name that it is under, by its shape, and by being equal to
a value that was found under a secret name. Anyone who can put a value under such a name could use
the third way to hide any text, so an effect's arguments are masked only by the secrets of tools.
"""

import json
import re
from collections.abc import Callable, Collection, Iterator
from typing import Any

from audit.text import storable

MASK = "[redacted]"
# Shorter values would blank out unrelated text. Three digits are masked where they stand alone.
MIN_ECHO_CHARS = 4
SECRET_NAME_ENDINGS = (
    r"pass(?:word|wd|phrase)|secret|authorization|(?:api|secret|private|access)[_-]?key"
    r"|(?:access|refresh|auth|api|session|bearer)[_-]?token"
)
WHOLE_SECRET_NAMES = "token|cookie|set-cookie|credentials|cv[cv]"
SECRET_NAME = re.compile(rf"(?:{SECRET_NAME_ENDINGS})$|^(?:{WHOLE_SECRET_NAMES})$", re.I)
# The shapes of secrets in text. In each pattern, the group is what comes before the secret.
SECRET_TEXT = [
    re.compile(pattern, re.S)
    for pattern in (
        r"(://[^/\s:@]{0,100}:)[^/\s]{1,200}(?=@)",
        r"(\b(?:[Bb]earer|Basic) )(?=[\w.~+/=-]{0,40}[\d=_A-Z])[\w.~+/=-]{12,}",
        r"(?i)(authorization: (?:[a-z]+ )?)(?!\[redacted)\S+",
        rf"""(?i)((?:{SECRET_NAME_ENDINGS}|\btoken)\\?["']? ?[=:] ?\\?["'])[^"'\n]+""",
        rf"""(?i)((?:{SECRET_NAME_ENDINGS})["']?(?:=|: ?)|\btoken=)(?!\[redacted)[^\s&"',;]+""",
        r"()\b(?:aops_|whsec_|sk-|sk_live_|sk_test_|ghp_|github_pat_|xox[abp]-)[\w+/=-]{20,}",
        r"()\beyJ[\w-]{8,2000}\.eyJ[\w-]+\.[\w-]+",
        r"(-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----)[^-]+",
    )
]
# In an effect's arguments a mask ends with the first word, so that the rest of a command or an
# address stays readable. The lines of a private key count as one word.
_LINE_BREAK = r"(?:\s|\\n)+"
ONE_WORD = re.compile(
    rf"(?:{_LINE_BREAK}[A-Za-z0-9+/=]{{16,}})+(?:{_LINE_BREAK}[A-Za-z0-9+/=]+{_LINE_BREAK}$)?"
    r"""|[^\s"'`;|&<>(){}\\@]+"""
)
SHA256 = re.compile(r"[0-9a-f]{64}")
CARD_NUMBER = re.compile(r"[0-9]{13,19}")
# A quick test, so that most text need not be searched for each pattern in SECRET_TEXT.
MAY_BE_SECRET = re.compile(r"[=:]|earer |Basic |aops_|whsec_|sk[-_]|ghp_|github_|xox|eyJ|-----")


def secrets_in(value: Any, names: Collection[str] = ()) -> set[str]:
    """Return the values under secret names, in each form in which a message might quote them."""
    return {form for secret in secret_values(value, names) for form in quoted_forms(secret)}


def secret_values(value: Any, names: Collection[str]) -> set[str]:
    """Return the values under secret names that are long enough to be looked for elsewhere."""
    return {
        secret
        for secret in _under_secret_names(value, names)
        if len(secret) >= MIN_ECHO_CHARS or re.fullmatch(r"[0-9]{3}", secret)
    }


def stored_secret_pattern(names: Collection[str]) -> str:
    """Return a pattern that finds, in any case, all stored JSON in which `secrets_in` finds one."""
    own = (re.escape(json.dumps(name)[1:-1]) for name in sorted(names))
    keys = "|".join([SECRET_NAME_ENDINGS, WHOLE_SECRET_NAMES, *own])
    # SECRET_NAME also allows a final line break, and four letters beyond ASCII for i, k and s.
    return rf'(?:{keys})(?:\\n)?":|\\u(?:0130|0131|212a|017f)'


def quoted_forms(secret: str) -> set[str]:
    """Return the secret as it is, and as it is escaped in a column, by `repr` and in JSON."""
    return {secret, storable(secret), repr(secret)[1:-1], json.dumps(secret)[1:-1]}


def masked(
    body: dict[str, Any], names: Collection[str] = (), secrets: Collection[str] = ()
) -> dict[str, Any]:
    """Return a copy of an event's body with its secrets masked.

    That is whatever is under a secret name or one of `names`, at any depth, whatever is shaped
    like a secret, and each of `secrets` wherever it appears.
    """
    longest_first = sorted(secrets, key=len, reverse=True)

    def scrub(text: str) -> str:
        text = _mask_secrets(text, longest_first)
        for pattern in SECRET_TEXT if MAY_BE_SECRET.search(text) else ():
            text = pattern.sub(rf"\1{MASK}", text)
        return text

    return {key: _masked_copy(value, names, scrub, secrets) for key, value in body.items()}


def masked_arguments(
    value: Any, names: Collection[str], secrets: Collection[str], of_tools: Collection[str] = ()
) -> Any:
    """Mask an effect's arguments by name and by shape, so that what was done stays readable.

    The secrets that the app's tools produced are masked wherever they appear. Of the others, only
    a card number inside a sentence is masked, up to its last four digits.
    """
    cards = sorted(filter(CARD_NUMBER.fullmatch, secrets))
    longest_first = sorted(of_tools, key=len, reverse=True)

    def scrub(text: str) -> str:
        text = _mask_secrets(text, longest_first)
        for card in cards if " " in text.strip() else ():
            text = re.sub(rf"(?<![\w-]){card}(?![\w-])", MASK + card[-4:], text)
        for pattern in SECRET_TEXT if MAY_BE_SECRET.search(text) else ():
            text = pattern.sub(_mask_one_word, text)
        return text

    return _masked_copy(value, names, scrub, of_tools)


def with_secret_replaced(
    value: Any, names: Collection[str], old: str, new: str, *, inside: bool = False
) -> Any:
    """Copy JSON, with `new` in place of each `old` that is under a secret name."""
    if isinstance(value, dict):
        return {
            key: with_secret_replaced(
                item, names, old, new, inside=inside or _is_secret_name(key, names)
            )
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [with_secret_replaced(item, names, old, new, inside=inside) for item in value]
    return type(value)(new) if inside and str(value) == old else value


def _mask_secrets(text: str, secrets: list[str]) -> str:
    for secret in secrets:
        if len(secret) >= MIN_ECHO_CHARS:
            text = text.replace(secret, MASK)
        else:
            text = re.sub(rf"(?<![\w.]){secret}(?!\w)", MASK, text)
    return text


def _mask_one_word(found: re.Match[str]) -> str:
    lead, secret = found[1], found[0][len(found[1]) :]
    word = ONE_WORD.match(secret)
    return lead + MASK + secret[word.end() :] if word else found[0]


def _masked_copy(
    value: Any, names: Collection[str], scrub: Callable[[str], str], numbers: Collection[str]
) -> Any:
    """Copy JSON. Secret names and these numbers are masked, and all text is scrubbed."""
    if isinstance(value, dict):
        return {
            scrub(key): (
                MASK
                if _is_secret_name(key, names)
                else _masked_entry(key, item, names, scrub, numbers)
            )
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [_masked_copy(item, names, scrub, numbers) for item in value]
    if isinstance(value, str):
        return scrub(value)
    return MASK if numbers and str(value) in numbers else value


def _masked_entry(
    key: str,
    item: Any,
    names: Collection[str],
    scrub: Callable[[str], str],
    numbers: Collection[str],
) -> Any:
    copy = _masked_copy(item, names, scrub, numbers)
    is_digest = key == "sha256" and isinstance(item, str) and SHA256.fullmatch(item)
    # A short secret may occur in a file's digest by chance, and the event must still name the file.
    return item if is_digest and copy != MASK else copy


def _is_secret_name(name: str, names: Collection[str]) -> bool:
    return name in names or bool(SECRET_NAME.search(name))


def _under_secret_names(
    value: Any, names: Collection[str], *, inside: bool = False
) -> Iterator[str]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _under_secret_names(
                item, names, inside=inside or _is_secret_name(key, names)
            )
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _under_secret_names(item, names, inside=inside)
    elif inside and value is not None and not isinstance(value, bool):
        yield str(value)
