"""PostgreSQL and Valkey from conda-forge, installed once per user."""

import asyncio
import os
import shutil
import sys
from pathlib import Path

from agentops.stack.errors import StackError
from agentops.stack.locks import locked

# A data directory opens only under the major version that made it.
PACKAGES = {"postgres": "postgresql 18.*", "valkey-server": "valkey-server 9.*"}


def program(name: str) -> Path:
    """The path of an embedded server, which is installed first if need be."""
    cache = _cache()
    prefix = cache / PACKAGES[name].removesuffix(".*").replace(" ", "-")
    complete = prefix / ".complete"
    if not complete.exists():
        # Under root, another user has to be able to run these files.
        umask = os.umask(0o022)
        try:
            cache.mkdir(parents=True, exist_ok=True)
            with locked(cache / "install.lock", "another process to install the servers"):
                if not complete.exists():
                    shutil.rmtree(prefix, ignore_errors=True)
                    asyncio.run(_install(PACKAGES[name], prefix))
                    complete.touch()
        finally:
            os.umask(umask)
    return prefix / "bin" / name


def _cache() -> Path:
    if os.geteuid() == 0:
        return Path("/var/cache/agentops")
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "agentops"


async def _install(package: str, prefix: Path) -> None:
    import rattler  # Slow to import, and needed once.

    _say(f"Looking up {package} on conda-forge (first start only)")
    try:
        records = await rattler.solve(
            ["conda-forge"],
            [package],
            gateway=rattler.Gateway(cache_dir=prefix.parent / "index"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        megabytes = sum(record.size or 0 for record in records) / 1e6
        _say(f"Downloading {len(records)} packages, {megabytes:.0f} MB, to {prefix}")
        await rattler.install(
            records, prefix, cache_dir=prefix.parent / "packages", show_progress=sys.stderr.isatty()
        )
    except Exception as error:  # Rattler's errors share no narrower base.
        raise StackError(
            f"{package} could not be installed from conda-forge: {error}\n"
            "Try again, or set DATABASE_URL and REDIS_URL to use your own servers."
        ) from None


def _say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
