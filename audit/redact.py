"""Keeps secrets out of the trail, where they could never be removed."""

import json
import re
from collections.abc import Collection, Iterator
from typing import Any

from audit.text import storable

MASK = "[redacted]"
# Shorter values would blank out unrelated text. Three digits are masked where they stand alone.
MIN_ECHO_CHARS = 4
ENDINGS = (
    r"pass(?:word|wd|phrase)|secret|authorization|(?:api|secret|private|access)[_-]?key"
    r"|(?:access|refresh|auth|api|session|bearer)[_-]?token"
)
SECRET_NAME = re.compile(rf"(?:{ENDINGS})$|^(?:token|cookie|set-cookie|credentials|cv[cv])$", re.I)
# In each, the group is what leads up to the secret.
SECRET_TEXT = [
    re.compile(pattern, re.S)
    for pattern in (
        r"(://[^/\s:@]{0,100}:)[^/\s]{1,200}(?=@)",
        r"(\b(?:[Bb]earer|Basic) )(?=[\w.~+/=-]{0,40}[\d=_A-Z])[\w.~+/=-]{12,}",
        r"(?i)(authorization: (?:[a-z]+ )?)(?!\[redacted)\S+",
        rf"""(?i)((?:{ENDINGS}|\btoken)\\?["']? ?[=:] ?\\?["'])[^"'\n]+""",
        rf"""(?i)((?:{ENDINGS})["']?(?:=|: ?)|\btoken=)(?!\[redacted)[^\s&"',;]+""",
        r"()\b(?:aops_|whsec_|sk-|sk_live_|sk_test_|ghp_|github_pat_|xox[abp]-)[\w+/=-]{20,}",
        r"()\beyJ[\w-]{8,2000}\.eyJ[\w-]+\.[\w-]+",
        r"(-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----)[^-]+",
    )
]
# One quick pass, which spares most text all of those.
MAY_BE_SECRET = re.compile(r"[=:]|earer |Basic |aops_|whsec_|sk[-_]|ghp_|github_|xox|eyJ|-----")


def secrets_in(value: Any, names: Collection[str] = ()) -> set[str]:
    """The values under secret names, in each form in which a message might quote them."""
    return {
        form
        for secret in _named(value, names)
        if len(secret) >= MIN_ECHO_CHARS or re.fullmatch(r"[0-9]{3}", secret)
        for form in (secret, storable(secret), repr(secret)[1:-1], json.dumps(secret)[1:-1])
    }


def masked(
    body: dict[str, Any], names: Collection[str] = (), secrets: Collection[str] = ()
) -> dict[str, Any]:
    """Mask secret names, and these names, at any depth, and the secrets wherever they appear."""
    longest_first = sorted(secrets, key=len, reverse=True)

    def scrub(text: str) -> str:
        for secret in longest_first:
            if len(secret) >= MIN_ECHO_CHARS:
                text = text.replace(secret, MASK)
            else:
                text = re.sub(rf"(?<![\w.]){secret}(?!\w)", MASK, text)
        for pattern in SECRET_TEXT if MAY_BE_SECRET.search(text) else ():
            text = pattern.sub(rf"\1{MASK}", text)
        return text

    def mask(value: Any) -> Any:
        if isinstance(value, dict):
            return {
                scrub(key): MASK if key in names or _is_secret(key) else mask(item)
                for key, item in value.items()
            }
        if isinstance(value, list):
            return [mask(item) for item in value]
        if isinstance(value, str):
            return scrub(value)
        return MASK if secrets and str(value) in secrets else value

    return {key: mask(value) for key, value in body.items()}


def _is_secret(name: str) -> bool:
    return bool(SECRET_NAME.search(name))


def _named(value: Any, names: Collection[str], *, inside: bool = False) -> Iterator[str]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _named(item, names, inside=inside or key in names or _is_secret(key))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _named(item, names, inside=inside)
    elif inside and value is not None and not isinstance(value, bool):
        yield str(value)
