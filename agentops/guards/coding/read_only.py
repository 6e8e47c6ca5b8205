"""The commands that only read, each with the options that are known to keep it so.

Whatever is not listed does not count as a read. So a new or abbreviated option, such as `--outp`,
can never get past. Options that write a file or start a program are left out on purpose:
`git diff --output` and `--ext-diff`, `git grep -O`, `find -exec` and `-delete`, `sort -o`,
`rg --pre` and `-z`, and all of git's own options, such as `-c` and `-C`.
"""

import re
from dataclasses import dataclass
from functools import cached_property

from agentops.guards.coding.shell import Command, Word


@dataclass(frozen=True)
class Usage:
    """How one command may be used."""

    # Separated by spaces. "-n=" takes a value, attached or as the next word. "--color=?" may have
    # one attached.
    options: str = ""
    # What each word that is no option has to match. None if there may be no such word.
    operands: str | None = ".*"
    # Options that lift the bound on operands, as `--list` does for `git branch`.
    lists_with: tuple[str, ...] = ()

    @cached_property
    def _values(self) -> dict[str, str]:
        """For each option: "" if it takes no value, "=" if it needs one, or "=?"."""
        parts = (option.partition("=") for option in self.options.split())
        return {name: equals + optional for name, equals, optional in parts}

    def permits(self, arguments: Command) -> bool:
        """Whether all of these words are known to be harmless."""
        operands: list[Word] = []
        is_listing, words = False, iter(arguments)
        for word in words:
            if word.text == "-" or not word.text.startswith("-"):
                operands.append(word)
            elif word.text == "--" and self.operands == ".*":
                # What follows is checked all the same, because not every program honours it.
                continue
            else:
                needs_value = self._read_option(word.text)
                if needs_value is None or (needs_value and not self._is_value(next(words, None))):
                    return False
            is_listing |= word.text in self.lists_with and word is arguments[0]
        if is_listing or not operands:
            return True
        return self.operands is not None and all(
            re.fullmatch(self.operands, word.text, re.DOTALL) for word in operands
        )

    def _read_option(self, text: str) -> bool | None:
        """Return whether the next word is this option's value, or None for an unknown option."""
        name, equals, _ = text.partition("=")
        if text in self._values:
            return self._values[text] == "="
        if name.startswith("--"):
            return False if equals and self._values.get(name) else None
        if text[1:].isdecimal() and "-NUMBER" in self._values:
            return False
        for position, letter in enumerate(text[1:], start=2):
            if (value := self._values.get(f"-{letter}")) is None:
                return None
            if value:
                return value == "=" and position == len(text)
        return False

    @staticmethod
    def _is_value(word: Word | None) -> bool:
        # Some version of the program might take one with a dash for an option of its own.
        if word is None or word.is_glob:
            return False
        return not word.text.startswith("-") or bool(re.fullmatch(r"-\d+[kMG]?", word.text))


class WholeOptions(Usage):
    """For a program such as `find`, whose options have one dash and cannot be run together."""

    def _read_option(self, text: str) -> bool | None:
        return self._values[text] == "=" if text in self._values else None


GIT_DIFF = """-p -u -s -w -b -z -R -M=? -U=? --patch --no-patch --stat=? --numstat --shortstat
    --summary --name-only --name-status --raw --check --color=? --no-color --word-diff=? --unified=?
    --diff-filter= --no-ext-diff --no-textconv --no-renames --ignore-all-space --abbrev=?"""
GIT_LOG = f"""{GIT_DIFF} -NUMBER -n= -S= -G= -i --max-count= --skip= --oneline --graph --all
    --decorate=? --no-decorate --pretty=? --format=? --abbrev-commit --date= --since= --until=
    --after= --before= --author= --grep= --follow --reverse --merges --no-merges --first-parent
    --branches=? --tags=? --remotes=? --left-right"""
GIT_REFS = "-l --list --sort= --format= --contains --merged --no-merged --points-at="
SEARCH = """-n -i -v -w -l -c -o -q -F -H -h -P -e= -A= -B= -C= -m= --line-number --ignore-case
    --invert-match --word-regexp --count --files-with-matches --fixed-strings --only-matching
    --color=? --context= --max-count="""

USAGES = {
    "cat": Usage("-n -b -s -A -e -t -v"),
    "cut": Usage("-d= -f= -c= -b= -s"),
    "df": Usage("-h -k -i"),
    "diff": Usage("-u -r -q -w -b -B -i -N -y -U= --brief --recursive --unified=?"),
    "du": Usage("-h -s -a -c -k -m -d= --max-depth="),
    "find": WholeOptions(
        """-name= -iname= -path= -ipath= -regex= -type= -maxdepth= -mindepth= -size= -mtime= -mmin=
        -newer= -empty -not -o -or -a -and -prune -print -print0 -ls"""
    ),
    "grep": Usage(
        f"{SEARCH} -r -R -E -L -I -s -x -a --recursive --include= --exclude= --exclude-dir="
    ),
    "head": Usage("-NUMBER -n= -c= -q --lines="),
    "ls": Usage("-l -a -A -h -R -t -r -S -d -F -1 -i -p --all --color=?"),
    "nl": Usage("-b= -w="),
    "pwd": Usage("-L -P", operands=None),
    "rg": Usage(
        f"""{SEARCH} -S -s -N -U -u -x -g= -t= -T= --files --hidden --no-ignore --glob= --type=
        --no-heading --smart-case --multiline --json --max-depth="""
    ),
    "sort": Usage("-n -r -u -f -h -V -k= -t="),
    "stat": Usage("-L -c= --format="),
    "tail": Usage("-NUMBER -n= -c= -q --lines="),
    "tr": Usage("-d -s -c"),
    "true": Usage(operands=None),
    # A second operand would be a file to write.
    "uniq": Usage("-c -d -u -i", operands=None),
    "wc": Usage("-l -w -c -m -L"),
    "which": Usage("-a"),
    "git blame": Usage("-L= -w -s -e -l --porcelain --line-porcelain --date="),
    # Without --list, a name would make a branch or a tag.
    "git branch": Usage(
        f"{GIT_REFS} -a -r -v --all --remotes --verbose --show-current --no-color",
        None,
        ("--list", "--contains", "--merged", "--no-merged"),
    ),
    "git cat-file": Usage("-p -t -s -e"),
    "git check-ignore": Usage("-v -q"),
    "git config --get": Usage(),
    "git describe": Usage("--tags --always --long --all --abbrev=?"),
    "git diff": Usage(f"{GIT_DIFF} --cached --staged --merge-base --quiet --exit-code"),
    "git grep": Usage(f"{SEARCH} -E -I --cached --untracked --name-only"),
    "git log": Usage(GIT_LOG),
    "git ls-files": Usage("-c -d -m -o -s -z --cached --modified --others --exclude-standard"),
    "git ls-tree": Usage("-r -d -t -l --name-only"),
    "git merge-base": Usage("--all --is-ancestor"),
    "git reflog": Usage("-NUMBER -n= --oneline --date=", operands=None),
    "git remote": Usage("-v --verbose", operands=None),
    "git remote get-url": Usage("--all --push"),
    "git rev-list": Usage("-n= --count --all --left-right --max-count= --no-merges"),
    "git rev-parse": Usage(
        "--abbrev-ref=? --short=? --verify --show-toplevel --git-dir --is-inside-work-tree"
    ),
    "git shortlog": Usage("-s -n -e --all --no-merges --since="),
    "git show": Usage(GIT_LOG),
    "git show-ref": Usage("--heads --tags"),
    "git stash list": Usage("--oneline", operands=None),
    "git stash show": Usage(GIT_DIFF),
    "git status": Usage(
        "-s -b -v -z -u=? --short --branch --long --porcelain=? --untracked-files=? --ignored=?"
    ),
    "git tag": Usage(f"{GIT_REFS} -n=?", None, ("--list", "-l")),
    "git worktree list": Usage("--porcelain", operands=None),
}
MAX_NAME_WORDS = 3
# sed has commands that write files and run programs, so only the printing of lines is a read.
SED_PRINTS_LINES = re.compile(r"\d+(,(\d+|\$))?p")


def is_read_only(command: Command) -> bool:
    """Whether the command is known to change nothing and to start no other program."""
    texts = [word.text for word in command]
    if texts[0] == "echo" or texts == ["git", "--version"]:
        return True
    if texts[:2] == ["git", "--no-pager"]:
        return is_read_only((command[0], *command[2:]))
    if texts[:2] == ["sed", "-n"] and len(texts) > 2:
        return bool(SED_PRINTS_LINES.fullmatch(texts[2])) and Usage().permits(command[3:])
    for length in range(min(MAX_NAME_WORDS, len(texts)), 0, -1):
        name = " ".join(texts[:length])
        # The split tells `git status` from a program that is named "git status".
        if name in USAGES and name.split(" ") == texts[:length]:
            return USAGES[name].permits(command[length:])
    return False
