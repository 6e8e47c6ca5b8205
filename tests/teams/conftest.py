import pytest

from tests.teams.company import Company


@pytest.fixture
def company(db):
    return Company()
