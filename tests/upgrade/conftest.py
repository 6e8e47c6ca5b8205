import shutil

import pytest

from tests.installation import PROJECT, Installation
from tests.packages.environments import Environment, run
from tests.provider import Provider
from tests.upgrade import RELEASE
from tests.upgrade.after import NewInstallation
from tests.upgrade.before import OldInstallation
from tests.upgrade.world import AppDirectory, Receiver, answer_as_model


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    """The released server and client, with the dependencies that they were released with."""
    lock = tmp_path_factory.mktemp("lock") / "requirements.lock"
    lock.write_text(run("git", "show", f"{RELEASE}:requirements.lock", cwd=PROJECT))
    server = f"git+{PROJECT.as_uri()}@{RELEASE}"
    wanted = ["--constraint", lock, server, f"{server}#subdirectory=client"]
    return Environment(tmp_path_factory.mktemp("release"), wanted)


@pytest.fixture(scope="session")
def model():
    with Provider(answer_as_model) as provider:
        yield provider


@pytest.fixture(scope="session")
def receiver():
    with Receiver() as receiver:
        yield receiver


@pytest.fixture(scope="session")
def variables(model):
    return {"AGENTOPS_APPS": "shop"} | model.environment


@pytest.fixture(scope="session")
def old(release, variables, receiver, tmp_path_factory):
    """The release's installation, filled and stopped."""
    folder = tmp_path_factory.mktemp("old")
    app = AppDirectory.create(folder / "app")
    with release.installation(folder, cwd=app.path, **variables) as site:
        old = OldInstallation(release, site, app, receiver)
        old.fill()
        yield old


@pytest.fixture(scope="session", params=["upgraded", "restored"])
def new(request, old, variables, model, receiver, tmp_path_factory):
    """Today's code, running on the old home or on a new one that has the old backup."""
    folder = tmp_path_factory.mktemp(request.param)
    app = old.app if request.param == "upgraded" else old.app_at_backup
    model.heard.clear()
    receiver.requests.clear()
    with Installation(folder, cwd=app.path, PYTHONPATH=str(PROJECT), **variables) as site:
        site.port, site.url = old.site.port, old.site.url
        if request.param == "upgraded":
            site.home = old.site.home
            site.env["AGENTOPS_HOME"] = str(site.home.path)
        else:
            shutil.copytree(old.kept_files, site.home.path)
            site.command("restore", old.backup)
        yield NewInstallation(old, site, app)


@pytest.fixture(scope="session")
def finished(new):
    """The same, after people have done all that its tasks were waiting for."""
    new.finish_the_work()
    return new
