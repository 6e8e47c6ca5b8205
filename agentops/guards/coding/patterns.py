"""The patterns of a rule's `command`, such as "git status" or "pytest [-x] [-q] *".

A pattern is read narrowly to allow a command, and widely to deny or review one. Either way a doubt
counts against the command.
"""

import re
from pathlib import PurePosixPath

from agentops.guards.coding.read_only import is_read_only
from agentops.guards.coding.shell import BARE, Command

# It stands for every command that `read_only` knows.
READ_ONLY = "read-only"
ANY_OPERANDS = "*"
LITERAL = f"{BARE}+"
# These run the command that is in their arguments.
WRAPPERS = {"bash", "command", "doas", "env", "eval", "exec", "find", "nice", "nohup", "sh"}
WRAPPERS |= {"npx", "ssh", "sudo", "time", "timeout", "uv", "watch", "xargs", "zsh"}


class CommandPattern:
    """One pattern. Making one raises ValueError if its source is not valid."""

    def __init__(self, source: str) -> None:
        self.source = " ".join(source.split())
        if not re.fullmatch(rf"{LITERAL}( {LITERAL})*( \[{LITERAL}\])*( \*)?", self.source):
            raise ValueError(
                "write one command as its words, then any [optional] words, and then * if it may "
                f"have more words that are not options; got {source[:80]!r}"
            )
        parts = self.source.split()
        self._words = [part for part in parts if re.fullmatch(LITERAL, part)]
        self._optional = {part[1:-1] for part in parts if part.startswith("[")}
        self._takes_operands = parts[-1] == ANY_OPERANDS

    def __str__(self) -> str:
        return self.source

    def allows(self, command: Command) -> bool:
        """Whether the command is this one, with nothing added that could make it do more."""
        if self.source == READ_ONLY:
            return is_read_only(command)
        texts = [word.text for word in command]
        if texts[: len(self._words)] != self._words:
            return False
        return is_read_only(command) or all(
            text in self._optional or (self._takes_operands and not text.startswith("-"))
            for text in texts[len(self._words) :]
        )

    def is_found_in(self, command: Command) -> bool:
        """Whether the command, or one that it wraps, has this pattern's program and words."""
        if self.source == READ_ONLY:
            return is_read_only(command)
        program, *wanted = self._words
        texts = [word.text for word in command]
        starts = range(1)
        if _name(texts[0]) in WRAPPERS:
            texts = re.findall(r"""[^\s;&|()'"]+""", " ".join(texts))
            starts = range(len(texts))
        first = next((start for start in starts if _name(texts[start]) == _name(program)), None)
        return first is not None and set(wanted) <= set(texts[first + 1 :])


def _name(program: str) -> str:
    return PurePosixPath(program).name
