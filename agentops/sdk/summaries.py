"""The `summary` of a tool or a workflow: a template such as "Pay {amount} to {to}"."""

import re
from collections.abc import Mapping
from string import Formatter

from agentops.sdk.errors import DefinitionError, require_known
from agentops.sdk.signature import Signature
from agentops.sdk.values import Json

MAX_SUMMARY_CHARS = 500


def validate(template: object, signature: Signature) -> None:
    """Refuse a template that is malformed or names an unknown argument. Raises DefinitionError."""
    if not isinstance(template, str):
        raise DefinitionError(f"{signature.owner}: summary must be text; got {template!r}.")
    try:
        fields = [field for _, field, _, _ in Formatter().parse(template) if field is not None]
    except ValueError as error:
        raise DefinitionError(f"{signature.owner}: summary is malformed: {error}.") from None
    if signature.rest:
        # A function with **kwargs takes any name.
        return
    for field in fields:
        # "{payee.name}" and "{payee[name]}" both name the argument `payee`.
        argument = re.split(r"[.\[]", field)[0]
        require_known(signature.owner, "summary argument", argument, signature.parameters)


def fill_in(template: str, signature: Signature, input: Mapping[str, Json]) -> str:
    """Return the template with these stored arguments in it, or "" if it does not fit them."""
    try:
        return shorten(template.format_map(signature.decode(input))) if template else ""
    except Exception:  # "{payee.name}" may not fit one call, and an app's __format__ may raise.
        return ""


def shorten(text: str) -> str:
    """Return the text, cut to the length of a summary."""
    return text if len(text) <= MAX_SUMMARY_CHARS else text[: MAX_SUMMARY_CHARS - 1] + "…"
