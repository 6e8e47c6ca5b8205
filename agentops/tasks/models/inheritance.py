"""What the guards remember of the earlier tasks of a chain."""

from dataclasses import asdict, dataclass, field

from agentops.sdk.values import Json


@dataclass(frozen=True)
class Inheritance:
    """A continuation gets this from the task before it, whose steps may be pruned at any time."""

    # The users who have edited a call, and were then its only approver. See `tasks.choosers`.
    editors: list[int] = field(default_factory=list)
    # Those of its `known_secrets` that the app's own tools produced. See `tasks.tool_secrets`.
    tool_secrets: list[str] = field(default_factory=list)
    # For the loop guard, by fingerprint: how often a write was proposed, and how often it ran.
    writes: dict[str, list[int]] = field(default_factory=dict)
    tasks_without_waiting: int = 0

    def to_json(self) -> dict[str, Json]:
        """Return it as `Task.inherited` stores it."""
        return asdict(self)
