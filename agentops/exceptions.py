"""Why a person's or an agent's request is refused. Pages, routes and commands all show these.

Django's own `PermissionDenied` and `ValidationError` complete the set. What tools and workflows
raise is in `agentops.sdk.errors`.
"""

from django.core.exceptions import PermissionDenied, ValidationError

from audit import phrases


class Conflict(Exception):
    """Things are no longer as the caller saw them."""


class NotFound(Exception):
    """The thing that the caller named does not exist, or is not theirs to see."""


def not_their_team(kind: str, name: str) -> PermissionDenied:
    """Return the error for using another team's tool or workflow. It does not name that team."""
    return PermissionDenied(f"The {kind} {name[:100]!r} belongs to a team that you are not in.")


def explain(refusal: Exception) -> str:
    """Return a refusal as a person reads it."""
    if isinstance(refusal, ValidationError):
        return phrases.sentences(*refusal.messages)
    return str(refusal)
