"""Gives a user the groups and roles that their sign-in provider's claim maps to.

The mapping decides only the groups and roles that it names. The others stay as an admin set them.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import pydantic
from django.conf import settings
from pydantic import BeforeValidator, Field

from agentops.accounts import users
from agentops.accounts.callers import Caller
from agentops.accounts.models import Role, User
from agentops.sdk import yaml_reader
from agentops.sdk.yaml_reader import AS_LIST, Mistakes, StrictModel
from audit.actors import Actor
from audit.text import folded

# It has spaces, so no user can have this name.
PROVIDER = Caller(Actor("the sign-in provider", "console"), user=None, has_server_authority=True)
ANY_CASE = BeforeValidator(lambda value: folded(value).strip() if isinstance(value, str) else value)


class Unusable(Exception):
    """The mapping or the claim cannot be read, so the user's access is not known."""


class Grant(StrictModel):
    """What one value of the claim gives."""

    groups: Annotated[tuple[Annotated[str, ANY_CASE], ...], AS_LIST] = ()
    roles: Annotated[tuple[Annotated[Role, ANY_CASE], ...], AS_LIST] = ()


class ClaimMapping(StrictModel):
    """The whole file."""

    claim: Annotated[str, Field(min_length=1)] = "groups"
    values: Annotated[dict[str, Grant], Field(min_length=1)]


def read_mapping() -> ClaimMapping | None:
    """Read the file that AGENTOPS_OIDC_MAPPING names, if it is set. Raises Unusable."""
    if not (path := settings.AGENTOPS_OIDC_MAPPING):
        return None
    try:
        source = yaml_reader.decode_utf8(Path(path).read_bytes())
        yaml_reader.scan(source, "mapping")
        given, lines = yaml_reader.load(source)
        return ClaimMapping.model_validate(given)
    except OSError as error:
        problem = f"{error.strerror}."
    except Mistakes as mistakes:
        problem = str(mistakes)
    except pydantic.ValidationError as error:
        problem = str(lines.mistakes(error, "the mapping"))
    raise Unusable(f"AGENTOPS_OIDC_MAPPING ({path}) cannot be read. {problem}")


def apply(user: User, claims: Mapping[str, Any]) -> None:
    """Bring a locked user's groups and roles in line with their claims. Raises Unusable."""
    if (mapping := read_mapping()) is None:
        return
    values = _values_of(mapping.claim, claims)
    granted = [grant for value, grant in mapping.values.items() if value in values]

    def mapped(field: str) -> list[str]:
        managed = {name for grant in mapping.values.values() for name in getattr(grant, field)}
        given = {str(name) for grant in granted for name in getattr(grant, field)}
        return sorted(set(getattr(user, field)) - managed | given)

    groups, roles = mapped("groups"), mapped("roles")
    if (groups, roles) != (sorted(user.groups), sorted(user.roles)):
        # Another team's admin may have given them a password or a token, and may still have it.
        teams = PROVIDER.teams
        sees_more = not teams.seen_by(user.groups).covers(teams.seen_by(groups))
        users.change(PROVIDER, user.username, groups=groups, roles=roles, end_credentials=sees_more)


def _values_of(claim: str, claims: Mapping[str, Any]) -> set[str]:
    """Return the claim's values. Providers leave the claim out for someone who has none."""
    if claim not in claims and claim in (claims.get("_claim_names") or ()):
        raise Unusable(
            f"The provider left the claim {claim!r} out, because it has too many values. "
            "Have it send only the groups that are assigned to AgentOps."
        )
    value: Any = claims
    # A claim may be named by a URL, which has dots. Keycloak nests its `realm_access.roles`.
    for key in [claim] if claim in claims else claim.split("."):
        value = value.get(key, []) if isinstance(value, Mapping) else []
    return set(map(str, value if isinstance(value, list) else [value]))
