"""The gate's checks for the tools that the policy declares as a coding agent's."""

from collections.abc import Iterator
from fnmatch import fnmatchcase

from agentops.guards.call_facts import CallFacts
from agentops.guards.coding import paths, shell
from agentops.guards.coding.read_only import is_read_only
from agentops.guards.coding.shell import Command
from agentops.guards.policy.schema import Rule
from approvals.reasons import Reason

MAX_QUOTED_CHARS = 200
PROTECTED_FOLDERS = (".claude", ".codex", ".cursor", ".git")


def has_command_of(rule: Rule, facts: CallFacts) -> bool:
    """Whether any command of the call's line meets the rule's `command`."""
    line = facts.command_line
    if line is None:
        return False
    if rule.then == "allow":
        return not line.obstacle and any(_allows(rule, command) for command in line.commands)
    return any(
        each.is_found_in(command) for each in rule.match.command for command in line.commands
    )


def commands_not_allowed(matched: list[Rule], facts: CallFacts) -> list[Command]:
    """Return the commands of the call's line that none of these rules allows."""
    allowing = [rule for rule in matched if rule.then == "allow"]
    commands = facts.command_line.commands if facts.command_line else ()
    return [each for each in commands if not any(_allows(rule, each) for rule in allowing)]


def why_not_allowed(matched: list[Rule], facts: CallFacts) -> str | None:
    """Return the reason for a call that no rule allows, in place of that of its category."""
    if facts.coding_kind == "edit":
        return Reason.CHANGES_FILES()
    if facts.command_line is None:
        return None
    commands = commands_not_allowed(matched, facts)
    if facts.command_line.obstacle or facts.tool.redact or not commands:
        return Reason.RUNS_A_COMMAND()
    quoted = "; ".join(map(shell.as_text, commands))
    return Reason.COMMAND_NOT_ALLOWED(command=_shorten(quoted))


def reasons(facts: CallFacts) -> Iterator[tuple[str, str]]:
    """Yield the reasons for a review that no rule can lift, each with its ground."""
    line = facts.command_line
    if line and line.obstacle:
        yield "unclear command", Reason.COMMAND_UNCLEAR(why=line.obstacle)
    if facts.coding_kind == "edit" and not facts.paths:
        yield "unclear edit", Reason.FILES_UNCLEAR()
    if any(map(paths.is_protected, _may_change(facts))):
        yield "agent settings", Reason.AGENT_SETTINGS()


def _allows(rule: Rule, command: Command) -> bool:
    return not rule.match.command or any(each.allows(command) for each in rule.match.command)


def _may_change(facts: CallFacts) -> Iterator[str]:
    """Yield the files of an edit, and each word of a command that may be a file that it changes."""
    if facts.coding_kind == "edit":
        yield from facts.paths
    for command in facts.command_line.commands if facts.command_line else ():
        for word in () if is_read_only(command) else command:
            yield paths.in_folder(word.text, facts.task.metadata)
            # A wildcard matches a leading dot only if that is written out.
            dotted = [part for part in word.text.split("/") if word.is_glob and part[:1] == "."]
            for part in dotted:
                yield from (name for name in PROTECTED_FOLDERS if fnmatchcase(name, part))


def _shorten(text: str) -> str:
    return text if len(text) <= MAX_QUOTED_CHARS else text[: MAX_QUOTED_CHARS - 1] + "…"
