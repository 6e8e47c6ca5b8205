import pytest

from tests.deploys.fleet import Fleet


@pytest.fixture
def fleet(db, monkeypatch):
    return Fleet(monkeypatch)
