"""Shows a coding agent's call to its reviewer: a command as a command, and an edit as a diff."""

import difflib
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from django.utils.translation import gettext

from agentops.guards.coding import paths, shell
from agentops.sdk.values import Json

# Comparing takes quadratic time at worst. Longer texts are shown whole, the old before the new.
MAX_LINES_COMPARED = 2000
# Beyond this a diff is cut, and says so. The exact data is on the same page.
MAX_LINES_SHOWN = 3000
STYLES = {"+": "ok", "-": "danger", "@": "quiet", "*": "file"}


@dataclass(frozen=True)
class Diff:
    """One change. Each of its lines starts with "+", "-", a space, or the mark of a heading."""

    note: str
    lines: list[str]
    # Whether it has only a new text, because the old one is not known.
    is_new_text: bool = False

    @property
    def when_empty(self) -> str:
        """What to say if it has no lines."""
        if self.is_new_text:
            return gettext("The new text is empty.")
        return gettext("Nothing changes.")

    @property
    def styled_lines(self) -> list[tuple[str, str]]:
        return [(STYLES.get(line[:1], ""), line) for line in self.lines[:MAX_LINES_SHOWN]]

    @property
    def lines_left_out(self) -> int:
        return max(0, len(self.lines) - MAX_LINES_SHOWN)


@dataclass
class CodingCall:
    """What the page shows in place of the arguments in `covers`."""

    folder: str
    covers: set[str] = field(default_factory=set)
    command: str = ""
    # The commands of a line that has several.
    parts: list[str] = field(default_factory=list)
    diffs: list[Diff] = field(default_factory=list)
    # Where the file really is, if its path goes through a link.
    real_path: str = ""


def describe(kind: str, args: Mapping[str, Json], metadata: Mapping[str, Json]) -> CodingCall:
    """Return how to show a call of a tool of this kind. Odd arguments are left to the table."""
    call = CodingCall(str(metadata.get("cwd", "")))
    if kind == "shell" and isinstance(args.get("command"), str):
        call.command, call.covers = args["command"], {"command"}
        line = shell.parse(call.command)
        if len(line.commands) > 1 and not line.obstacle:
            call.parts = [shell.as_text(command) for command in line.commands]
    elif kind == "edit":
        # What the hook saw is of no use once a reviewer has named another file.
        seen = metadata if metadata.get("file_path") in paths.named_in(args) else {}
        _add_diffs(call, args, seen.get("old_content"))
        if seen and seen.get("real_path") != paths.in_folder(seen["file_path"], metadata):
            call.real_path = str(seen.get("real_path", ""))
    return call


def _add_diffs(call: CodingCall, args: Mapping[str, Json], old_content: Json) -> None:
    edits = args.get("edits")
    if patch := paths.patch_in(args):
        call.diffs, call.covers = [Diff("", patch.rstrip("\n").split("\n"))], {"command"}
    elif _is_replacement(args):
        call.diffs, call.covers = [_replacement(args)], {"old_string", "new_string", "replace_all"}
    elif isinstance(edits, list) and edits and all(map(_is_replacement, edits)):
        call.diffs, call.covers = [_replacement(edit) for edit in edits], {"edits"}
    elif isinstance(args.get("content"), str):
        call.diffs, call.covers = [_whole_file(old_content, args["content"])], {"content"}
    elif isinstance(args.get("new_source"), str):
        lines = list(_compare("", args["new_source"]))
        call.diffs = [Diff(gettext("This is the cell's new source."), lines, is_new_text=True)]
        call.covers = {"new_source"}


def _is_replacement(edit: Json) -> bool:
    names = ("old_string", "new_string")
    return isinstance(edit, dict) and all(isinstance(edit.get(name), str) for name in names)


def _replacement(edit: Mapping[str, Json]) -> Diff:
    note = gettext("This is changed everywhere in the file.") if edit.get("replace_all") else ""
    return Diff(note, list(_compare(edit["old_string"], edit["new_string"], is_excerpt=True)))


def _whole_file(old: Json, new: str) -> Diff:
    if isinstance(old, str):
        note = gettext(
            "The whole file is replaced. It is compared with what the agent's machine had then."
        )
        return Diff(note, list(_compare(old, new)))
    note = gettext("This is the whole file. It replaces any that is there.")
    return Diff(note, list(_compare("", new)), is_new_text=True)


def _compare(old: str, new: str, *, is_excerpt: bool = False) -> Iterator[str]:
    """Yield the lines of a unified diff. An excerpt is shown whole, since its place is unknown."""
    # Not `splitlines`, which would swallow a carriage return or a form feed.
    before, after = (re.findall(r"[^\n]*\n|[^\n]+", text) for text in (old, new))
    if max(len(before), len(after)) > MAX_LINES_COMPARED:
        lines = [*(f"-{line}" for line in before), *(f"+{line}" for line in after)]
    else:
        context = MAX_LINES_COMPARED if is_excerpt else 3
        # The first two lines name the files, and the third has line numbers.
        headings = 3 if is_excerpt or not old else 2
        lines = list(difflib.unified_diff(before, after, n=context))[headings:]
    yield from (line.removesuffix("\n") for line in lines)
