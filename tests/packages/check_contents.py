"""Each package holds what git tracks of it, and nothing else."""

import gettext
import tarfile
import zipfile

import pytest

from tests.installation import PROJECT
from tests.packages.environments import run

SOURCES = {
    "console": (PROJECT, ["agentops", "approvals", "audit", "templates"]),
    "client": (PROJECT / "client", ["agentops_gate"]),
}
BESIDE_THE_SOURCE = {"PKG-INFO", "README.md", "pyproject.toml", ".gitignore"}


def tracked(package):
    root, folders = SOURCES[package]
    return set(run("git", "ls-files", *folders, cwd=root).splitlines())


def in_sdist(file):
    with tarfile.open(file) as sdist:
        return {name.split("/", 1)[1] for name in sdist.getnames()}


@pytest.mark.parametrize("package", SOURCES)
def test_the_wheel(built, package):
    with zipfile.ZipFile(built[package].wheel) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == tracked(package)


def test_the_wheel_has_the_compiled_catalogue(built):
    """An installation has no gettext programs to compile it with."""
    with (
        zipfile.ZipFile(built["console"].wheel) as wheel,
        wheel.open("agentops/locale/zh_Hans/LC_MESSAGES/django.mo") as compiled,
    ):
        assert gettext.GNUTranslations(compiled).gettext("Halt all agents") == "紧急停止所有智能体"


@pytest.mark.parametrize("package", SOURCES)
def test_the_sdist(built, package):
    assert in_sdist(built[package].sdist) - BESIDE_THE_SOURCE == tracked(package)


def test_docker_is_given_what_the_wheel_is_built_from(built):
    rules = (PROJECT / ".dockerignore").read_text().splitlines()
    needed = {name.split("/")[0] for name in in_sdist(built["console"].sdist)}
    assert "*" in rules
    assert {rule[1:] for rule in rules if rule.startswith("!")} == (
        needed - {"PKG-INFO", ".gitignore"} | {"requirements.lock", "deploy/healthy.py"}
    )
