"""Imports the modules in AGENTOPS_APPS, and reads AGENTOPS_MCP_SERVERS."""

import sys
import traceback
from importlib import import_module

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured

from agentops.sdk import mcp_config, registry
from agentops.sdk.errors import DefinitionError
from agentops.sdk.signature import Signature
from agentops.sdk.yaml_reader import Mistakes, decode_utf8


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
    signatures: list[Signature] = [tool.signature for tool in registry.tools.values()]
    signatures += [workflow.signature for workflow in registry.workflows.values()]
    try:
        for signature in signatures:
            signature.codecs  # noqa: B018 - A bad annotation should stop the start, not a task.
    except DefinitionError as error:
        raise ImproperlyConfigured(error) from None
    _load_upstreams()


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
        return f"{message} ({modules[-1].filename}, line {modules[-1].lineno})"
    if isinstance(error, ModuleNotFoundError):
        return f"{message}. AGENTOPS_APPS takes module names, such as billing for billing.py."
    return message
