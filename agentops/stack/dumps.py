"""Backs up a database to a file and restores it, with pg_dump, pg_restore and psql."""

import os
import re
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from agentops.stack import binaries, postgres
from agentops.stack.errors import StackError

LINES_SHOWN = 3
# Only an extension's owner may do this, and whoever runs the server may have made it.
COMMENT_ON_EXTENSION = re.compile(r"^\d+; 0 0 COMMENT - EXTENSION .*\n", re.MULTILINE)
TABLE = re.compile(r"^\d+; \d+ \d+ TABLE DATA \S+ (\S+) ", re.MULTILINE)


class Database:
    """A database to back up or to restore into. Raises StackError if it does not answer."""

    def __init__(self, url: str) -> None:
        if cause := postgres.why_unreachable(url):
            raise StackError(f"The database cannot be used: {cause}")
        with psycopg.connect(url) as connection:
            self._major = connection.info.server_version // 10_000
        # Any user can read a command line, so the password goes in the environment.
        address: dict[str, Any] = conninfo_to_dict(url)
        password = address.pop("password", None)
        if "sslpassword" in address:
            raise StackError("Move sslpassword from DATABASE_URL to a PostgreSQL service file.")
        self._env = os.environ | ({"PGPASSWORD": password} if password else {})
        self._address = ["--no-password", f"--dbname={make_conninfo(**address)}"]

    def dump(self, file: Path) -> None:
        """Write a backup from one snapshot, to a new file that only its owner can read.

        The file gets its name only once it is complete.
        """
        try:
            with tempfile.TemporaryDirectory(dir=file.parent, prefix=f".{file.name}.") as folder:
                draft = Path(folder) / "unfinished"
                draft.touch(mode=0o600)
                done = self._run("pg_dump", "--format=custom", f"--file={draft}", *self._address)
                if done.returncode:
                    raise StackError(f"No backup was written. {_first_lines(done.stderr)}")
                # Another backup may have taken the name meanwhile.
                file.touch(mode=0o600, exist_ok=False)
                draft.replace(file)
            # pg_dump has synced the file, but not its new name.
            _sync_folder(file.parent)
        except OSError as error:
            raise StackError(f"{file} cannot be written: {error.strerror}.") from None

    def tables_in(self, file: Path) -> set[str]:
        """Return the names of the tables that a backup has data for."""
        return set(TABLE.findall(self._table_of_contents(file)))

    def restore(self, file: Path, then: str) -> None:
        """Restore a backup, and run the SQL in `then`. Both commit together, or nothing does."""
        psql = [str(self._program("psql")), "--no-psqlrc", "--set=ON_ERROR_STOP=1", *self._address]
        with tempfile.NamedTemporaryFile("w") as wanted, tempfile.TemporaryFile("w+") as errors:
            wanted.write(COMMENT_ON_EXTENSION.sub("", self._table_of_contents(file)))
            wanted.flush()
            as_sql = ["--no-owner", "--no-privileges", "--no-tablespaces", "--file=-"]
            with subprocess.Popen(
                psql, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, stderr=errors, env=self._env
            ) as session:
                assert session.stdin
                # psql's own --single-transaction would commit a stream that was cut short.
                _send(session.stdin, "BEGIN;\n")
                arguments = [*as_sql, f"--use-list={wanted.name}", str(file.absolute())]
                reading = self._run("pg_restore", *arguments, stdout=session.stdin)
                if not reading.returncode:
                    _send(session.stdin, f"RESET search_path;\n{then}\nCOMMIT;\n")
            if reading.returncode or session.returncode:
                errors.seek(0)
                raise StackError(
                    f"Nothing was restored. {_first_lines(reading.stderr + errors.read())}"
                )

    def _table_of_contents(self, file: Path) -> str:
        done = self._run("pg_restore", "--list", str(file.absolute()))
        if done.returncode:
            raise StackError(f"{file} cannot be read as a backup. {_first_lines(done.stderr)}")
        return done.stdout

    def _program(self, name: str) -> Path:
        return binaries.postgres_client(name, self._major)

    def _run(
        self, name: str, *arguments: str, stdout: IO[bytes] | int = subprocess.PIPE
    ) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            [self._program(name), *arguments],
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=subprocess.PIPE,
            env=self._env,
            errors="replace",
        )


def _send(pipe: IO[bytes], sql: str) -> None:
    # If psql has ended, its exit code and its message say why.
    with suppress(BrokenPipeError):
        os.write(pipe.fileno(), sql.encode())


def _sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _first_lines(errors: str) -> str:
    return "\n".join(errors.strip().splitlines()[:LINES_SHOWN])
