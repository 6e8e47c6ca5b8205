from dataclasses import dataclass, field

from agentops.guards.limits import Demand
from agentops.sdk.values import Json


@dataclass(frozen=True)
class Clearance:
    """The gate's leave for one attempt, and what admission has yet to check and count."""

    # None for a compensation, which the policy has no say in.
    policy_version: int | None = None
    demands: list[Demand] = field(default_factory=list)
    use: Json = None
    approved_by: list[str] = field(default_factory=list)
    # Those of its approval, if it has one.
    makers: list[int] = field(default_factory=list)
    for_the_trail: dict[str, Json] = field(default_factory=dict)
