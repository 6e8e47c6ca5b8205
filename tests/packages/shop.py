import shutil
from pathlib import Path


class Shop:
    """A directory with app.py in it, and the world as its tools change it."""

    def __init__(self, directory):
        self.directory = directory
        directory.mkdir()
        shutil.copy(Path(__file__).with_name("app.py"), directory / "shop.py")

    def calls(self):
        """The name and process id of each effect."""
        ledger = self.directory / "ledger"
        lines = ledger.read_text().splitlines() if ledger.exists() else []
        return [(name, int(pid)) for name, pid in map(str.split, lines)]

    def effects(self):
        return sorted(name for name, _ in self.calls())

    def hold(self, name):
        """The call stays in flight until this file is deleted."""
        (file := self.directory / f"{name}.hold").touch()
        return file
