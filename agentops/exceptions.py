"""Why a person's or an agent's request is refused. Pages, routes and commands all show these.

Django's own `PermissionDenied` and `ValidationError` complete the set. What tools and workflows
raise is in `agentops.sdk.errors`.
"""

from django.core.exceptions import PermissionDenied, ValidationError
from django.utils.translation import gettext

from audit import phrases
from audit.messages import Message, translated


class Conflict(Exception):
    """Things are no longer as the caller saw them."""


class NotFound(Exception):
    """The thing that the caller named does not exist, or is not theirs to see."""


def not_their_team(kind: str, name: str) -> PermissionDenied:
    """Return the error for using another team's tool or workflow. It does not name that team."""
    if kind == "tool":
        refusal = gettext("The tool {name} belongs to a team that you are not in.")
    else:
        refusal = gettext("The workflow {name} belongs to a team that you are not in.")
    return PermissionDenied(refusal.format(name=repr(name[:100])))


def explain(refusal: Exception) -> str:
    """Return a refusal as a person reads it."""
    if isinstance(refusal, ValidationError):
        return phrases.sentences(*refusal.messages)
    # `str` would make plain English of a message.
    is_message = len(refusal.args) == 1 and isinstance(refusal.args[0], Message)
    return translated(refusal.args[0]) if is_message else str(refusal)
