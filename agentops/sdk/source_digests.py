"""Gives each workflow a version that changes whenever its code may have.

The version is a digest of the workflow's module, and of every module of the apps that this one
imports, directly or not. Installed libraries, data files and the environment are left out.
"""

import ast
import hashlib
import sys
import sysconfig
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import resolve_name
from pathlib import Path

from agentops.sdk import callables, registry

LIBRARY_FOLDERS = [sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")]
# These count as libraries wherever they are installed.
OUR_PACKAGES = ("agentops", "agentops_gate", "approvals", "audit")


def of_workflows(apps: Collection[str]) -> dict[str, str]:
    """Return each workflow's version, by its name. Call this as soon as the apps are imported."""

    @cache
    def digest_of(*modules: str) -> str:
        digest = hashlib.sha256()
        for name, source in sorted(_sources(modules, apps).items()):
            digest.update(name.encode() + hashlib.sha256(source).digest())
        return digest.hexdigest()[:16]

    versions = {}
    for name, workflow in registry.workflows.items():
        module = getattr(callables.function_behind(workflow.fn), "__module__", "")
        # The function that runs plans is ours, and it may call a tool of any app.
        versions[name] = digest_of(module) if _app_spec(module, apps) else digest_of(*apps)
    return versions


def _sources(modules: Collection[str], apps: Collection[str]) -> dict[str, bytes]:
    """Return the source of these modules, and of those that they import, by name."""
    sources: dict[str, bytes] = {}
    left, seen = list(modules), set(modules)
    while left:
        if (spec := _app_spec(left.pop(), apps)) and spec.origin:
            sources[spec.name] = Path(spec.origin).read_bytes()
            imported = set(_imports(spec, sources[spec.name])) - seen
            left += imported
            seen |= imported
    return sources


def _imports(spec: ModuleSpec, source: bytes) -> Iterator[str]:
    """Yield every name in the module's import statements that may be a module's."""
    yield spec.parent or ""
    # A compiled module has no statements, and an import inside a function may never work.
    with suppress(SyntaxError, ValueError, ImportError):
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                base = resolve_name("." * node.level + (node.module or ""), spec.parent)
                yield from (base, *(f"{base}.{alias.name}" for alias in node.names))


def _app_spec(name: str, apps: Collection[str]) -> ModuleSpec | None:
    """Return where the module's file is, if it has one and belongs to the apps."""
    package = name.partition(".")[0]
    if package in OUR_PACKAGES and name not in apps:
        return None
    spec = _find_spec(name)
    if not (spec and spec.origin and Path(spec.origin).is_file()):
        return None
    is_library = any(Path(spec.origin).is_relative_to(folder) for folder in LIBRARY_FOLDERS)
    is_in_an_app = any(app.partition(".")[0] == package for app in apps)
    return spec if is_in_an_app or not is_library else None


def _find_spec(name: str) -> ModuleSpec | None:
    """Find a module without running any, since a function may import one only when it is called."""
    if name in sys.modules:
        return getattr(sys.modules[name], "__spec__", None)
    parent_name = name.rpartition(".")[0]
    if not parent_name:
        return PathFinder.find_spec(name) if name else None
    parent = _find_spec(parent_name)
    folders = parent and parent.submodule_search_locations
    return PathFinder.find_spec(name, folders) if folders else None
