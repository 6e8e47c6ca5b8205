"""The files that a coding agent's edit touches, and which files control the agent itself."""

import posixpath
import re
from collections.abc import Mapping

from agentops.sdk.values import Json

PATH_ARGUMENTS = ("file_path", "notebook_path", "path", "target_file")
# Codex's patches. It allows spaces around these lines.
PATCH_HEADER = re.compile(r"\s*\*\*\* (?:(?:Add|Update|Delete) File|Move to):(.*)")
# With these an agent could switch its hooks off, or have an allowed `git status` run a program.
PROTECTED = re.compile(
    r"""(?:^|[/=\s])(?:
        \.claude | \.claude\.json | \.codex | \.cursor | \.mcp\.json
      | \.git | \.gitconfig | \.config/git | agentops[-_]gate
      | etc/(?:claude-code|codex|cursor|gitconfig)
      | (?:support|files|programdata)/(?:claudecode|cursor|openai)
    )(?:$|[/\s])""",
    re.VERBOSE | re.IGNORECASE,
)
# The agents keep checkouts of the project here, whose files are ordinary ones.
WORKTREE = re.compile(r"\.(?:claude|codex|cursor)/worktrees/[^/]+(?:/|$)")
DRIVE = re.compile(r"[A-Za-z]:")


def named_in(args: Mapping[str, Json]) -> list[str]:
    """Return the files of a call, as its arguments name them."""
    named = [args[name] for name in PATH_ARGUMENTS if isinstance(args.get(name), str)]
    if patch := patch_in(args):
        headers = filter(None, map(PATCH_HEADER.match, patch.split("\n")))
        named += [header[1].strip() for header in headers]
    return list(dict.fromkeys(filter(None, named)))


def patch_in(args: Mapping[str, Json]) -> str:
    """Return the patch of an edit that has one, or else ""."""
    patch = args.get("command")
    return patch if isinstance(patch, str) else ""


def resolved(args: Mapping[str, Json], metadata: Mapping[str, Json]) -> list[str]:
    """Return the call's files with their folder and without "..", and where a link leads."""
    named = named_in(args)
    if metadata.get("file_path") in named and isinstance(metadata.get("real_path"), str):
        named.append(metadata["real_path"])
    return list(dict.fromkeys(in_folder(path, metadata) for path in named))


def in_folder(path: str, metadata: Mapping[str, Json]) -> str:
    """Return a path as seen from the folder in which the agent works."""
    folder = str(metadata.get("cwd", ""))
    # Anywhere else a backslash is part of a name, and "a\..\.." must not climb out of a folder.
    if is_windows := bool(DRIVE.match(folder)):
        folder, path = folder.replace("\\", "/"), path.replace("\\", "/")
    is_absolute = path.startswith("~/") or (is_windows and DRIVE.match(path))
    return posixpath.normpath(path if is_absolute else posixpath.join(folder, path))


def is_protected(path: str) -> bool:
    """Whether the path is among the settings of a coding agent, of its hooks, or of git."""
    return bool(PROTECTED.search(WORKTREE.sub("", path)))
