"""Why a person's or an agent's request is refused. Pages, routes and commands all show these.

Django's own `PermissionDenied` and `ValidationError` complete the set. What tools and workflows
raise is in `agentops.sdk.errors`.
"""

from django.core.exceptions import ValidationError


class Conflict(Exception):
    """Things are no longer as the caller saw them."""


class NotFound(Exception):
    """The thing that the caller named does not exist, or is not theirs to see."""


def explain(refusal: Exception) -> str:
    """Return a refusal as a person reads it."""
    return " ".join(refusal.messages) if isinstance(refusal, ValidationError) else str(refusal)
