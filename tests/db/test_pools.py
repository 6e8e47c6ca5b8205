import psycopg
import pytest
from psycopg_pool.base import AttemptWithBackoff

from agentops.db import statements
from agentops.testing import database
from audit.now import now

REFUSALS = 20


@pytest.mark.parametrize("ask", [now, lambda: statements.run("SELECT $1::json", 1)])
def test_a_caller_that_is_waiting_gets_a_connection_when_a_long_outage_ends(db, monkeypatch, ask):
    """Or a healthy worker would sit out its timeout, while others took over its tasks."""
    connect, refused = psycopg.Connection.connect.__func__, []

    def refuse_at_first(cls, *args, **kwargs):
        if len(refused) < REFUSALS:
            refused.append(cls)
            raise psycopg.OperationalError("Connection refused")
        return connect(cls, *args, **kwargs)

    database.disconnect()
    monkeypatch.setattr(psycopg.Connection, "connect", classmethod(refuse_at_first))
    # As if each refusal came after the time that a pool goes on trying for.
    monkeypatch.setattr(AttemptWithBackoff, "time_to_give_up", lambda *_: True)
    assert ask()
    assert len(refused) == REFUSALS
