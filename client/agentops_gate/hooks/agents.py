"""What differs between the coding agents: their settings, their events and their answers."""

from enum import Enum, auto
from typing import Any, NamedTuple


class Moment(Enum):
    """When the agent runs the hook."""

    BEFORE_TOOL = auto()
    AFTER_TOOL = auto()
    TOOL_FAILED = auto()
    TOOL_DECLINED = auto()
    TURN_ENDED = auto()
    SESSION_ENDED = auto()


class Agent(NamedTuple):
    name: str
    settings_file: str
    # By the vendor's name for the event.
    moments: dict[str, Moment]
    # The field of an event that names its session.
    session_field: str
    # What its user still has to do once the hooks are installed.
    next_step: str

    def yes(self, remarks: str) -> dict[str, Any]:
        """Return the answer that lets a call go on, with remarks for the model.

        For Claude Code it is not "allow", which would also skip the user's own permission prompt.
        """
        if self is CURSOR:
            return {"permission": "allow"}
        return _before_tool(additionalContext=remarks) if remarks else {}

    def no(self, reason: str) -> dict[str, Any]:
        """Return the answer that blocks a call, and tells the model why."""
        if self is CURSOR:
            return {"permission": "deny", "user_message": reason, "agent_message": reason}
        return _before_tool(permissionDecision="deny", permissionDecisionReason=reason)


def _before_tool(**fields: str) -> dict[str, Any]:
    return {"hookSpecificOutput": {"hookEventName": "PreToolUse", **fields}}


CLAUDE_CODE = Agent(
    "claude-code",
    ".claude/settings.json",
    {
        "PreToolUse": Moment.BEFORE_TOOL,
        "PostToolUse": Moment.AFTER_TOOL,
        "PostToolUseFailure": Moment.TOOL_FAILED,
        "PermissionDenied": Moment.TOOL_DECLINED,
        "Stop": Moment.TURN_ENDED,
        "SessionEnd": Moment.SESSION_ENDED,
    },
    "session_id",
    "Start Claude Code anew. Its /hooks lists them.",
)
CODEX = Agent(
    "codex",
    ".codex/hooks.json",
    {
        "PreToolUse": Moment.BEFORE_TOOL,
        "PostToolUse": Moment.AFTER_TOOL,
        "Stop": Moment.TURN_ENDED,
        "SessionEnd": Moment.SESSION_ENDED,
    },
    "session_id",
    "Codex skips the hooks until you trust the project, and trust them in its /hooks.",
)
CURSOR = Agent(
    "cursor",
    ".cursor/hooks.json",
    {
        "preToolUse": Moment.BEFORE_TOOL,
        "postToolUse": Moment.AFTER_TOOL,
        "postToolUseFailure": Moment.TOOL_FAILED,
        "stop": Moment.TURN_ENDED,
        "sessionEnd": Moment.SESSION_ENDED,
    },
    "conversation_id",
    "Cursor runs the hooks only in a workspace that you trust.",
)
AGENTS = {agent.name: agent for agent in (CLAUDE_CODE, CODEX, CURSOR)}
