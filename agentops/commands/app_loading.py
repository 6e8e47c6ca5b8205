"""Imports the modules in AGENTOPS_APPS, and reads AGENTOPS_MCP_SERVERS."""

import sys
import traceback
from importlib import import_module
from pathlib import Path

from django import db
from django.apps import apps
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured

from agentops.sdk import mcp_config, registry
from agentops.sdk.errors import DefinitionError
from agentops.sdk.signature import Signature
from agentops.sdk.yaml_reader import Mistakes, decode_utf8

DJANGO_ORM = Path(db.__file__).parent
USE_A_HOST = (
    "An app cannot use another Django project's models, because it runs with the settings and the "
    "database of AgentOps, whatever DJANGO_SETTINGS_MODULE says. Declare hosted tools instead, "
    "which run in that project: see docs/building/hosted-tools.md."
)


def load_apps() -> None:
    """Import the user's apps and check their declarations. Raises ImproperlyConfigured."""
    # At the end of the path, so that a user's own audit.py cannot shadow ours.
    if settings.AGENTOPS_APPS_DIRECTORY and settings.AGENTOPS_APPS_DIRECTORY not in sys.path:
        sys.path.append(settings.AGENTOPS_APPS_DIRECTORY)
    for name in settings.AGENTOPS_APPS:
        try:
            import_module(name)
        except (Exception, SystemExit) as error:
            raise ImproperlyConfigured(_describe_import_error(name, error)) from None
        _refuse_foreign_models(name)
    signatures: list[Signature] = [tool.signature for tool in registry.tools.values()]
    signatures += [workflow.signature for workflow in registry.workflows.values()]
    try:
        for signature in signatures:
            signature.codecs  # noqa: B018 - A bad annotation should stop the start, not a task.
    except DefinitionError as error:
        raise ImproperlyConfigured(error) from None
    _load_upstreams()


def _refuse_foreign_models(name: str) -> None:
    """A model that names its app imports without an error, and would query the wrong database."""
    for model in (each for models in apps.all_models.values() for each in models.values()):
        if not apps.get_containing_app_config(model.__module__) and not model._meta.auto_created:
            what = f"{model.__module__}.{model.__name__}"
            raise ImproperlyConfigured(f"The app {name!r} imports the model {what}. {USE_A_HOST}")


def _load_upstreams() -> None:
    file = settings.AGENTOPS_MCP_SERVERS
    if not file:
        return
    try:
        registry.upstreams = mcp_config.read(decode_utf8(file.read_bytes()), file)
    except (OSError, Mistakes) as error:
        raise ImproperlyConfigured(f"The MCP servers in {file} cannot be read. {error}") from None


def _describe_import_error(name: str, error: BaseException) -> str:
    message = f"The app {name!r} failed to import: {type(error).__name__}: {error}"
    frames = traceback.extract_tb(error.__traceback__)
    modules = [frame for frame in frames if frame.name == "<module>"]
    if modules:
        is_about_django = any(Path(frame.filename).is_relative_to(DJANGO_ORM) for frame in frames)
        advice = f". {USE_A_HOST}" if is_about_django else ""
        return f"{message} ({modules[-1].filename}, line {modules[-1].lineno}){advice}"
    if isinstance(error, ModuleNotFoundError):
        return f"{message}. AGENTOPS_APPS takes module names, such as billing for billing.py."
    return message
