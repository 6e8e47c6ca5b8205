r"""Parses a shell command line into the commands that it runs.

A line is *plain* if its text alone says what runs: simple commands with literal words, joined by
`&&`, `||`, `;`, `|` or line breaks. Only a plain line can be allowed without a person.

1. tree-sitter parses the line.
2. Its tree may have only the few kinds of node that a plain line needs.
3. Each word is read again by a strict pattern, and so is the text between the words. tree-sitter
   is made for editors, and differs from a shell in places. It takes "ls\n\rm x" for one command.
"""

import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from agentops.guards.coding.paths import DRIVE
from approvals.reasons import Obstacle

MAX_LINE_CHARS = 10_000
BASH = Language(tree_sitter_bash.language())

CONTAINERS = {"program", "list", "pipeline", "redirected_statement"}
OPERATORS = {"&&", "||", ";", "|"}
# Why a line with a node of this kind is not plain.
OBSTACLES = {
    "command_substitution": Obstacle.OUTPUT_AS_A_WORD(),
    "process_substitution": Obstacle.COMMAND_AS_A_FILE(),
    "simple_expansion": Obstacle.USES_A_VARIABLE(),
    "expansion": Obstacle.USES_A_VARIABLE(),
    "variable_assignment": Obstacle.SETS_A_VARIABLE(),
    "declaration_command": Obstacle.SETS_A_VARIABLE(),
    "heredoc_redirect": Obstacle.HAS_A_HERE_DOCUMENT(),
    "&": Obstacle.RUNS_IN_THE_BACKGROUND(),
}

# A character that needs no quotes.
BARE = r"[\w./:=,+%@^~-]"
# One piece of a word. What is left out here means something to bash, zsh or fish.
PIECE = re.compile(
    rf"""
      '(?P<single>[^']*)(?<!\\)'
    | "(?P<double>(?:[^"\\$`]|\\[^\n]|\$(?="))*)"
    | \\(?P<escaped>[^\n])
    | (?P<bare>@\{{[\w-]+\}}|{BARE})
    | (?P<wildcard>[*?])
    """,
    re.VERBOSE,
)
# These only drop output, or join it to the other stream.
HARMLESS_REDIRECT = re.compile(r"[12&]?>>? ?/dev/null|[12]?>&[12]")
WITHIN_A_COMMAND = re.compile(r"[ \t]+(?:\\\n[ \t]*)*")
BETWEEN_COMMANDS = re.compile(r"(?:[ \t]\\\n|[ \t\n])*")
CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\x7f\ud800-\udfff]")


class Word(NamedTuple):
    """A word as its program gets it, without quotes and escapes."""

    text: str
    # It has a wildcard, so it may become several words. None of them can start with a dash.
    is_glob: bool = False


Command = tuple[Word, ...]


@dataclass(frozen=True)
class CommandLine:
    """The commands of one line."""

    # If the line is not plain, these are only the commands that could be made out.
    commands: tuple[Command, ...]
    # Why it is not plain. Empty if it is.
    obstacle: str = ""


class NotPlain(Exception):
    """The text of a line does not say for certain what it runs. Its argument says why."""


def parse(line: object) -> CommandLine:
    """Return the commands of a line. Any value is taken, since it comes from a model."""
    if not isinstance(line, str) or not line.strip():
        return CommandLine((), Obstacle.NO_COMMAND())
    if len(line) > MAX_LINE_CHARS:
        return CommandLine((), Obstacle.COMMAND_TOO_LONG(count=f"{MAX_LINE_CHARS:,}"))
    source = line.encode(errors="replace")
    root = Parser(BASH).parse(source).root_node
    nodes = list(_walk(root))
    try:
        if root.has_error or CONTROL_CHARACTER.search(line):
            raise NotPlain(Obstacle.COMMAND_NOT_PARSED())
        if obstacle := next((OBSTACLES[node.type] for node in nodes if node.type in OBSTACLES), ""):
            raise NotPlain(obstacle)
        return CommandLine(_plain_commands(source, root))
    except NotPlain as why:
        commands = (_rough_command(node) for node in nodes if node.type == "command")
        return CommandLine(tuple(filter(None, commands)), why.args[0])


def parse_in(folder: str, line: object) -> CommandLine:
    """Return the commands of a line, for an agent that works in this folder."""
    parsed = parse(line)
    if DRIVE.match(folder):
        # To PowerShell a backslash escapes nothing, so "echo a\; rm b" is two commands.
        return CommandLine(parsed.commands, Obstacle.MAY_BE_FOR_WINDOWS())
    # Agents often name the folder that they are in already, which changes nothing.
    here = Word(folder)
    commands = [
        (command[0], *command[3:]) if command[:3] == (Word("git"), Word("-C"), here) else command
        for command in parsed.commands
        if command != (Word("cd"), here)
    ]
    # After any other `cd`, naming that folder does change something.
    is_moved = any(command[0].text in ("cd", "pushd") for command in commands)
    return CommandLine(tuple(commands), parsed.obstacle) if commands and not is_moved else parsed


def as_text(command: Command) -> str:
    """Return a command's words in one line, with quotes where they matter."""
    return " ".join(map(_quoted, command))


def _quoted(word: Word) -> str:
    unquoted = word.text.replace("*", "").replace("?", "") if word.is_glob else word.text
    return word.text if re.fullmatch(f"{BARE}+", unquoted) else shlex.quote(word.text)


def _walk(root: Node, within: set[str] | None = None) -> Iterator[Node]:
    """Yield a node and its descendants in order. With `within`, only such nodes are entered."""
    # Not recursive, because a line can nest deeper than Python can.
    stack = [root]
    while stack:
        yield (node := stack.pop())
        if within is None or node.type in within:
            stack += reversed(node.children)


def _plain_commands(source: bytes, root: Node) -> tuple[Command, ...]:
    """Return the commands, once every character of the line is accounted for. Raises NotPlain."""
    commands: list[list[Word]] = []
    end, is_in_command = 0, False
    for node in _walk(root, CONTAINERS):
        if node.type in CONTAINERS:
            continue
        gap = source[end : node.start_byte].decode(errors="replace")
        if node.type == "command":
            _require(BETWEEN_COMMANDS.fullmatch(gap))
            _require(not is_in_command or "\n" in gap.replace("\\\n", ""))
            commands.append(_words_of(source, node))
        elif node.type == "file_redirect":
            _check_redirect(node)
            _require(is_in_command and WITHIN_A_COMMAND.fullmatch(gap))
        elif node.type == "comment":
            _require(BETWEEN_COMMANDS.fullmatch(gap) and (gap or not end))
            _require("\n" not in _text(node))
        elif node.type in OPERATORS:
            _require(is_in_command and (not gap or WITHIN_A_COMMAND.fullmatch(gap)))
        else:
            raise NotPlain(Obstacle.OTHER_SYNTAX())
        end, is_in_command = node.end_byte, node.type in ("command", "file_redirect")
    _require(BETWEEN_COMMANDS.fullmatch(source[end:].decode(errors="replace")))
    if not commands:
        raise NotPlain(Obstacle.NO_COMMAND())
    return tuple(map(tuple, commands))


def _words_of(source: bytes, command: Node) -> list[Word]:
    words: list[Word] = []
    end = command.start_byte
    for node in command.children:
        if node.type == "file_redirect":
            raise NotPlain(Obstacle.REDIRECTS())
        gap = source[end : node.start_byte].decode(errors="replace")
        _require(WITHIN_A_COMMAND.fullmatch(gap) if words else not gap)
        words.append(_read_word(_text(node)))
        end = node.end_byte
    _require(words and end == command.end_byte)
    _require(not words[0].is_glob and "=" not in words[0].text)
    return words


def _read_word(written: str) -> Word:
    # zsh expands a word that starts with one of these.
    _require(written and not written.startswith(("=", "^")))
    _require(not re.match(r"~(?!/|$)", written))
    text, is_glob, position = "", False, 0
    while position < len(written):
        if (piece := PIECE.match(written, position)) is None:
            raise NotPlain(Obstacle.UNCLEAR_WORD())
        if piece["wildcard"]:
            # A file may be named "--output=x", and a bare wildcard would make an option of it.
            _require(text and not text.startswith("-"))
            is_glob = True
        content = piece[str(piece.lastgroup)]
        text += re.sub(r'\\([$`"\\])', r"\1", content) if piece["double"] else content
        position = piece.end()
    return Word(text, is_glob)


def _check_redirect(node: Node) -> None:
    if not HARMLESS_REDIRECT.fullmatch(_text(node)):
        raise NotPlain(Obstacle.REDIRECTS())


def _rough_command(node: Node) -> Command:
    """Return a command's words as well as they can be told, for the rules that deny or review."""
    parts = [*node.children_by_field_name("name"), *node.children_by_field_name("argument")]
    return tuple(Word(re.sub(r"""['"\\]""", "", _text(part))) for part in parts)


def _require(condition: object) -> None:
    if not condition:
        raise NotPlain(Obstacle.UNCLEAR_WORD())


def _text(node: Node) -> str:
    return (node.text or b"").decode(errors="replace")
