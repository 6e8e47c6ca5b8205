import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from tests.installation import PROJECT
from tests.packages.environments import Environment, run


@pytest.fixture(scope="session")
def built(tmp_path_factory):
    """`build` makes each wheel from its sdist, so a file that the sdist lacks is missed."""

    def build(source):
        folder = tmp_path_factory.mktemp("dist")
        run(sys.executable, "-m", "build", "--outdir", folder, source, cwd=folder)
        return SimpleNamespace(wheel=next(folder.glob("*.whl")), sdist=next(folder.glob("*.gz")))

    return {"console": build(PROJECT), "client": build(PROJECT / "client")}


@pytest.fixture(scope="session")
def environments(built, tmp_path_factory):
    wanted = {
        # With no lock file, as a user would, and no extra to hide a missing dependency.
        "wheel": [built["console"].wheel],
        # What is committed, pinned as in the image.
        "git": ["--constraint", PROJECT / "requirements.lock", f"git+{PROJECT.as_uri()}"],
        "client": [built["client"].wheel],
        "shop": [built["client"].wheel, "django"],
    }
    folders = [tmp_path_factory.mktemp(name) for name in wanted]
    with ThreadPoolExecutor() as pool:
        return dict(zip(wanted, pool.map(Environment, folders, wanted.values()), strict=True))
