"""Notices changes to Python files, for `agentops up --reload`."""

from pathlib import Path

from watchfiles import PythonFilter, watch


class FileWatcher:
    """Watches the Python files under a directory."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._batches = watch(
            directory,
            watch_filter=PythonFilter(),
            rust_timeout=1,
            yield_on_timeout=True,
            ignore_permission_denied=True,
        )
        # `watch` is a generator, and starts watching only when it is first read.
        self.changed_file()

    def changed_file(self) -> str | None:
        """Return the name of a file that has changed since the last call, if one has."""
        paths = sorted(path for _, path in next(self._batches))
        return str(Path(paths[0]).relative_to(self._directory)) if paths else None
