"""What every connection to PostgreSQL is set to, and what is said when none can be made."""

import pytest
from django.db import OperationalError, connection
from django.db.utils import load_backend

from agentops.db import statements

pytestmark = pytest.mark.usefixtures("db")

IDLE_TIMEOUT = "SHOW idle_in_transaction_session_timeout"


@pytest.fixture
def ask():
    """Runs a query through a pool like Django's own, with some settings changed."""

    def first_value(query, options=(), timeout=15, **changed):
        settings = connection.settings_dict | changed
        pool = settings["OPTIONS"]["pool"] | {"timeout": timeout}
        settings["OPTIONS"] = settings["OPTIONS"] | dict(options) | {"pool": pool}
        other = load_backend(settings["ENGINE"]).DatabaseWrapper(settings, alias="other")
        try:
            with other.wrap_database_errors:
                other.connection = other.get_new_connection(other.get_connection_params())
            return other.connection.execute(query).fetchone()[0]
        finally:
            other.close()
            other.close_pool()

    return first_value


def test_other_options_in_the_url_leave_the_idle_timeout_on(ask):
    assert ask(IDLE_TIMEOUT, {"options": "-c search_path=public"}) == "10s"


def test_an_idle_timeout_in_the_url_is_kept(ask):
    assert ask(IDLE_TIMEOUT, {"options": "-c idle_in_transaction_session_timeout=7s"}) == "7s"


@pytest.mark.parametrize(
    ("changed", "why"),
    [
        ({"PASSWORD": "wrong"}, "password authentication failed"),
        ({"NAME": "elsewhere"}, 'database "elsewhere" does not exist'),
        ({"options": {"sslmode": "require"}}, "server does not support SSL"),
    ],
)
def test_a_refused_connection_says_why(ask, changed, why):
    with pytest.raises(OperationalError, match=why):
        ask("SELECT 1", timeout=1, **changed)


def test_a_refused_connection_for_prepared_statements_says_why(monkeypatch):
    statements.close()
    monkeypatch.setitem(connection.settings_dict, "PASSWORD", "wrong")
    monkeypatch.setattr(statements, "POOL_TIMEOUT_SECONDS", 1)
    try:
        with pytest.raises(OperationalError, match="password authentication failed"):
            statements.run("SELECT $1::jsonb", {})
    finally:
        statements.close()
