"""A pytest plugin for testing workflows.

Pytest loads it in every project that has AgentOps installed. So the imports are inside the
fixtures, and it costs nothing until a test asks for `engine`.
"""

import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from agentops.testing.engine import Engine


@pytest.fixture(scope="session")
def agentops_servers() -> Iterator[None]:
    """A PostgreSQL and a Valkey for this run alone, whatever the environment names."""
    import django
    from django.conf import settings
    from django.core.management import call_command

    from agentops.stack import postgres, valkey
    from agentops.stack.home import Home

    if settings.configured:
        pytest.fail("The engine fixture sets Django up itself, but it is set up already.", False)
    home = Home(Path(tempfile.mkdtemp(prefix="agentops-testing-")).resolve())
    try:
        with postgres.server(home), valkey.server(home):
            with pytest.MonkeyPatch.context() as environment:
                # Only while the settings are read: the tools may use a DATABASE_URL of their own.
                for name in [name for name in os.environ if name.startswith("AGENTOPS_")]:
                    environment.delenv(name)
                environment.setenv("AGENTOPS_HOME", str(home.path))
                environment.setenv("DATABASE_URL", home.embedded_database_url())
                environment.setenv("REDIS_URL", home.embedded_redis_url())
                environment.setenv("DJANGO_SETTINGS_MODULE", "agentops.site.settings")
                django.setup()
            call_command("migrate", verbosity=0)
            yield
            from agentops.testing.database import disconnect

            disconnect()
    finally:
        postgres.destroy(home)
        shutil.rmtree(home.path)


@pytest.fixture
def engine(agentops_servers: None, monkeypatch: pytest.MonkeyPatch) -> "Engine":
    """The real engine on an empty database, with a clock that the test moves."""
    from agentops.testing import database
    from agentops.testing.engine import Engine

    database.empty()
    return Engine(monkeypatch)
