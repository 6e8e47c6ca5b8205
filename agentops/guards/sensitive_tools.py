"""Says which tools' calls must not be quoted in notices and traces."""

from agentops.guards.policy import versions
from agentops.sdk import registry


def is_sensitive(name: str) -> bool:
    """Whether the arguments and the summary of this tool's calls have to stay behind a sign-in.

    That includes a sensitive tool's fallbacks and its compensation, which get its arguments too.
    """
    sensitive = (tool for tool in registry.tools.values() if tool.sensitive)
    names = {related.name for tool in sensitive for related in (tool, *tool.fallbacks)}
    declared = versions.current().policy.declaration_of(name)
    return name.removesuffix(".undo") in names or bool(declared and declared.sensitive)
