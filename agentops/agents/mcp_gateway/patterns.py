"""Matches the regular expressions in MCP servers' schemas, which are ECMA-262.

A pattern such as ^(a+)+$ takes hours on a short text, and an agent chooses the text. A match
cannot be interrupted, so in the web process it would stop every request, the kill switch included.
The matching is therefore done by a child process, which runs this file and has a time limit.
"""

import json
import re
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from functools import lru_cache

import regress

# Of CPU time, so that a busy machine refuses nothing.
MAX_MATCH_SECONDS = 0.5
MAX_CACHED = 2000
# A class of other languages, which ECMA-262 and Python read as a list of its letters.
POSIX_CLASS = re.compile(r"\[:\w+:\]")
# Outside its Unicode mode, ECMA-262 takes these for plain letters, which no author means.
FOREIGN_ESCAPE = re.compile(r"\\[pPAZzhQ]")

_child: subprocess.Popen[bytes] | None = None
_child_lock = threading.Lock()


class TooSlow(Exception):
    """The match was stopped before it had an answer."""


def is_readable(pattern: str) -> bool:
    """Return whether the pattern can be compiled here."""
    return _compiled(pattern) is not None


def matches(pattern: str, text: str) -> bool:
    """Return whether a readable pattern is found in the text. Raises TooSlow.

    The child process is started on first use, and again after a match has run out of time.
    """
    global _child
    with _child_lock:
        if _child is None or _child.poll() is not None:
            # -P keeps this folder off the import path, and its own session keeps Ctrl-C away.
            command, pipe = [sys.executable, "-P", __file__], subprocess.PIPE
            _child = subprocess.Popen(command, stdin=pipe, stdout=pipe, start_new_session=True)
        assert _child.stdin is not None
        assert _child.stdout is not None
        _child.stdin.write(json.dumps([pattern, text]).encode() + b"\n")
        _child.stdin.flush()
        if not (answer := _child.stdout.readline()):
            _child.communicate()
            raise TooSlow(f"a value could not be checked in time against the pattern {pattern!r}")
        return bool(json.loads(answer))


@lru_cache(MAX_CACHED)
def _compiled(pattern: str) -> Callable[[str], object] | None:
    """Return a function that searches a text for the pattern, or None if it cannot be read."""
    if POSIX_CLASS.search(pattern):
        return None
    # The standard asks for Unicode mode, but that refuses common spellings such as [\w-.].
    for flags in ("u",) if FOREIGN_ESCAPE.search(pattern) else ("u", ""):
        try:
            return regress.Regex(pattern, flags).find
        except regress.RegressError:
            continue
    # Servers in Python and Go publish patterns of their own, with (?i) or (?P<name>...).
    try:
        return re.compile(pattern).search
    except re.error:
        return None


def _serve() -> None:
    """Answer each line of input, until the parent closes it."""
    for line in sys.stdin:
        pattern, text = json.loads(line)
        # Nothing handles this timer's signal, so it ends the process.
        signal.setitimer(signal.ITIMER_VIRTUAL, MAX_MATCH_SECONDS)
        search = _compiled(pattern)
        is_found = bool(search and search(text))
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        print(json.dumps(is_found), flush=True)


if __name__ == "__main__":
    _serve()
