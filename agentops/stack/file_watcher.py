from pathlib import Path

from watchfiles import PythonFilter, watch


class FileWatcher:
    """The Python files under a directory that have been saved, for `up --reload`."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._batches = watch(
            directory,
            watch_filter=PythonFilter(),
            rust_timeout=1,
            yield_on_timeout=True,
            ignore_permission_denied=True,
        )
        # The watching starts with the first look.
        self.take()

    def take(self) -> str | None:
        """The name of a file that has changed since the last call, if one has."""
        paths = sorted(path for _, path in next(self._batches))
        return str(Path(paths[0]).relative_to(self._directory)) if paths else None
