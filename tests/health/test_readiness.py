import pytest
from django.core.management import CommandError, call_command
from django.db import OperationalError
from redis import Redis

from agentops.tasks import heartbeats, queue
from audit import sealing
from tests.driving import advance, beating, raising, start
from tests.ports import free_port


def down(client, query=""):
    answer = client.get(f"/readyz{query}")
    told = answer.json()
    assert told.pop("ready") == (answer.status_code == 200)
    return answer.status_code, [name for name, part in told.items() if not part["ok"]]


def test_readyz_and_doctor_follow_the_heartbeats(db, client, capsys):
    beating()
    assert down(client) == (200, [])
    call_command("doctor")
    advance(13)
    assert down(client) == (503, ["workers", "clock"])
    assert down(client, "?need=database,redis") == (200, ["workers", "clock"])
    with pytest.raises(CommandError):
        call_command("doctor")
    assert "error    No worker is running" in capsys.readouterr().out


def test_doctor_warns_of_a_key_that_is_not_the_trails(cast, settings, capsys):
    beating()
    sealing.seal()
    call_command("doctor")
    assert "AGENTOPS_AUDIT_KEY" not in capsys.readouterr().out
    settings.AUDIT_SEED = bytes(32)
    call_command("doctor")
    assert "Set the same AGENTOPS_AUDIT_KEY" in capsys.readouterr().out


def test_a_process_that_beats_but_does_no_work_is_not_ready(history, client):
    start(history.job, how="plain")
    advance(61)
    beating()
    assert down(client) == (503, ["workers", "clock"])
    sealing.seal()
    assert down(client) == (503, ["workers"])


def test_a_server_that_is_away_is_named(db, client, monkeypatch):
    beating()
    monkeypatch.setattr(queue, "redis_client", lambda: Redis(port=free_port(), retry=None))
    assert down(client) == (503, ["redis"])
    monkeypatch.setattr(heartbeats, "count_by_part", raising(OperationalError()))
    assert down(client, "?need=database") == (
        503,
        ["database", "redis", "workers", "clock", "jobs"],
    )
