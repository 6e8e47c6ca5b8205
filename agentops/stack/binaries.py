"""Installs PostgreSQL and Valkey from conda-forge, once for each user of the machine."""

import asyncio
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from agentops.stack.errors import StackError
from agentops.stack.locks import locked

# A data directory opens only under the major version that made it.
PACKAGES = {"postgres": "postgresql 18.*", "valkey-server": "valkey-server 9.*"}


def program(name: str) -> Path:
    """Return the path of an embedded server's program, installing it first if need be."""
    alternative = "set DATABASE_URL and REDIS_URL to use your own servers"
    return _install_once(PACKAGES[name], alternative) / name


def postgres_client(name: str, major: int) -> Path:
    """Return the path of a program such as pg_dump, of the server's own major version.

    An older one refuses the server, and a newer one writes SQL that the server lacks.
    """
    if found := shutil.which(name):
        version = subprocess.run([found, "--version"], capture_output=True, text=True).stdout
        if re.search(rf"\(PostgreSQL\) {major}\D", version):
            return Path(found)
    return _install_once(f"postgresql {major}.*", f"put {name} {major} on PATH") / name


def _install_once(package: str, alternative: str) -> Path:
    """Return the folder of a package's programs. `alternative` is the advice if that fails."""
    cache = _cache_folder()
    prefix = cache / package.removesuffix(".*").replace(" ", "-")
    complete = prefix / ".complete"
    if not complete.exists():
        # Under root, another user has to be able to run these files.
        umask = os.umask(0o022)
        try:
            cache.mkdir(parents=True, exist_ok=True)
            with locked(cache / "install.lock", "another process to install the servers"):
                if not complete.exists():
                    shutil.rmtree(prefix, ignore_errors=True)
                    asyncio.run(_install(package, prefix, alternative))
                    complete.touch()
        except OSError as error:
            raise StackError(
                f"{package} cannot be installed in {cache}: {error.strerror}. "
                f"You can {alternative}."
            ) from None
        finally:
            os.umask(umask)
    return prefix / "bin"


def _cache_folder() -> Path:
    if os.geteuid() == 0:
        return Path("/var/cache/agentops")
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "agentops"


async def _install(package: str, prefix: Path, alternative: str) -> None:
    import rattler  # Slow to import, and needed once.

    _print_progress(f"Looking up {package} on conda-forge (first use only)")
    try:
        records = await rattler.solve(
            ["conda-forge"],
            [package],
            gateway=rattler.Gateway(cache_dir=prefix.parent / "index"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        megabytes = sum(record.size or 0 for record in records) / 1e6
        _print_progress(f"Downloading {len(records)} packages, {megabytes:.0f} MB, to {prefix}")
        await rattler.install(
            records, prefix, cache_dir=prefix.parent / "packages", show_progress=sys.stderr.isatty()
        )
    except Exception as error:  # Rattler's errors share no narrower base.
        raise StackError(
            f"{package} could not be installed from conda-forge: {error}\n"
            f"Try again, or {alternative}."
        ) from None


def _print_progress(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
