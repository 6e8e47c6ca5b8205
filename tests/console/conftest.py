from types import SimpleNamespace

import pytest
from django.test import Client


@pytest.fixture
def web(cast):
    """A signed-in client for each member of the cast."""
    clients = {name: Client() for name in vars(cast)}
    for name, client in clients.items():
        client.force_login(getattr(cast, name).user)
    return SimpleNamespace(**clients)
