"""AGENTOPS_HOME: the keys, data and addresses that every command on a machine shares."""

import json
import os
import secrets
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from urllib.parse import parse_qsl, urlencode

from agentops.stack.errors import StackError
from agentops.stack.ports import LOOPBACK, free_port, why_unusable

# Root's own home is closed to the user that PostgreSQL has to run as.
SYSTEM_DATA = Path("/var/lib/agentops")


@dataclass(frozen=True)
class Launch:
    """What the latest `agentops up` served. Other commands read it, and so need no options."""

    apps: list[str]
    directory: str
    url: str
    own_database: bool = False


@dataclass(frozen=True)
class Home:
    """The folder AGENTOPS_HOME. Its subfolders, secrets and ports are made on first use."""

    path: Path

    @classmethod
    def current(cls) -> "Home":
        """Return the home that AGENTOPS_HOME names, or else this user's default one."""
        if chosen := os.environ.get("AGENTOPS_HOME"):
            return cls(Path(chosen).expanduser().resolve())
        if os.geteuid() == 0:
            return cls(SYSTEM_DATA / "home")
        return cls(
            Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share") / "agentops"
        )

    def folder(self, name: str) -> Path:
        """Return a private subfolder, making it if need be."""
        folder = self.path / name
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise StackError(
                f"AGENTOPS_HOME {self.path} cannot be used: {error.strerror}."
            ) from None
        return folder

    def secret(self, name: str) -> str:
        """Return the random secret with this name."""
        return _write_once(self.folder("keys") / name, lambda: secrets.token_hex(32))

    def port(self, server: str) -> int:
        """Return the port that is stored for a server."""
        file = self.folder("run") / f"{server}.port"
        return int(_write_once(file, lambda: str(free_port(self._ports_of_others(server)))))

    def usable_port(self, server: str) -> int:
        """Return the server's usual port, or store a new one if that has been taken meanwhile."""
        taken = self._ports_of_others(server)
        if self.port(server) in taken or why_unusable(self.port(server)):
            self.assign_port(server, free_port(taken))
        return self.port(server)

    def assign_port(self, server: str, port: int) -> None:
        self.write(f"{server}.port", str(port))

    def _ports_of_others(self, server: str) -> set[int]:
        """Return the other servers' ports, which look free until those servers have started."""
        files = self.folder("run").glob("*.port")
        return {int(file.read_text()) for file in files if file.stem != server}

    def database_url(self) -> str:
        return os.environ.get("DATABASE_URL") or self.embedded_database_url()

    def redis_url(self) -> str:
        return _with_certificate_checks(os.environ.get("REDIS_URL") or self.embedded_redis_url())

    def embedded_database_url(self) -> str:
        address = f"{LOOPBACK}:{self.port('postgres')}"
        return f"postgresql://agentops:{self.secret('postgres')}@{address}/agentops"

    def embedded_redis_url(self) -> str:
        return f"redis://:{self.secret('valkey')}@{LOOPBACK}:{self.port('valkey')}/0"

    def write(self, name: str, text: str) -> Path:
        """Replace a run file in one move, so that no reader sees half of it."""
        return _write_temporary(self.folder("run"), text).replace(self.folder("run") / name)

    def remember(self, launch: Launch) -> None:
        """Store the launch, for `last_launch` to return."""
        self.write("launch.json", json.dumps(asdict(launch)))

    def last_launch(self) -> Launch | None:
        file = self.folder("run") / "launch.json"
        return Launch(**json.loads(file.read_text())) if file.exists() else None


def _with_certificate_checks(redis_url: str) -> str:
    """Make a rediss:// URL ask for a valid certificate, unless it says otherwise itself.

    redis-py checks the certificate and its name by default, but Celery checks nothing unless
    the URL tells it to.
    """
    address, _, query = redis_url.partition("?")
    if not address.startswith("rediss://"):
        return redis_url
    options = dict(parse_qsl(query))
    # Celery's docs spell it CERT_REQUIRED, which redis-py refuses. Both take "required".
    requirement = options.get("ssl_cert_reqs", "required").lower().removeprefix("cert_")
    return f"{address}?{urlencode(options | {'ssl_cert_reqs': requirement})}"


def _write_once(path: Path, make: Callable[[], str]) -> str:
    """Return a file's text. If there is no such file yet, it is written with `make()`."""
    if not path.exists():
        draft = _write_temporary(path.parent, make())
        # Linking fails if the name exists, so racing processes all read the winner's value.
        with suppress(FileExistsError):
            path.hardlink_to(draft)
        draft.unlink()
    return path.read_text().strip()


def _write_temporary(folder: Path, text: str) -> Path:
    with tempfile.NamedTemporaryFile("w", dir=folder, prefix=".", delete=False) as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    return Path(file.name)
