import pytest

from tests.batches.payables import Payables


@pytest.fixture
def payables(db):
    return Payables()


@pytest.fixture
def finance(member):
    return member("fay", "finance")


@pytest.fixture
def treasury(member):
    return member("tom", "treasury")
