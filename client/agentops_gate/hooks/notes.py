"""What one run of the hook leaves for a later run in the same session.

A note is a file with a proposal that waits, or with a report that has yet to be sent. The server
decides in any case, so a note that is lost or changed can never let a tool run.
"""

import json
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

# A session that was killed leaves its notes behind.
KEPT_SECONDS = 7 * 24 * 3600


class Notes:
    """One session's notes of one kind."""

    def __init__(self, session: str, kind: str) -> None:
        state = os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state"
        self._folder = Path(state, "agentops-gate")
        self._prefix = f"{session}-{kind}-"

    def names(self) -> list[str]:
        paths = self._folder.glob(f"{self._prefix}*.json")
        return [path.stem.removeprefix(self._prefix) for path in paths]

    def read(self, name: str) -> dict[str, Any] | None:
        try:
            note: dict[str, Any] = json.loads(self._path(name).read_bytes())
        except (FileNotFoundError, ValueError):
            return None
        return note

    def write(self, name: str, note: dict[str, Any]) -> None:
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        # The hooks of parallel calls run at the same time, and must not see half a note.
        draft = self._path(name).with_suffix(f".{os.urandom(8).hex()}")
        draft.write_text(json.dumps(note))
        draft.replace(self._path(name))

    def remove(self, name: str) -> None:
        self._path(name).unlink(missing_ok=True)

    def remove_old(self) -> None:
        """Remove the old notes of every session."""
        for path in self._folder.glob("*"):
            with suppress(FileNotFoundError):
                if path.stat().st_mtime < time.time() - KEPT_SECONDS:
                    path.unlink()

    def _path(self, name: str) -> Path:
        return self._folder / f"{self._prefix}{name}.json"
