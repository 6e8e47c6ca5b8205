"""Kubernetes and load balancers name a machine by its address, which no setting can list."""

import pytest

from agentops.accounts import tokens
from agentops.accounts.callers import THE_SERVER

POD = {"Host": "10.0.3.17:8000"}


@pytest.mark.parametrize("path", ["/healthz", "/readyz?need=database"])
@pytest.mark.parametrize("host", ["10.0.3.17:8000", "[fd00::17]:8000", "web_1:8000", ""])
def test_a_probe_answers_under_any_host(db, client, path, host):
    assert client.get(path, headers={"Host": host}).status_code == 200


def test_a_probe_is_not_redirected_to_https(client, settings):
    settings.SECURE_SSL_REDIRECT = True
    assert client.get("/healthz", headers=POD).status_code == 200


def test_metrics_answer_under_any_host(cast, client):
    bearer = {"Authorization": f"Bearer {tokens.create(THE_SERVER, cast.auditor.user)}"}
    assert client.get("/metrics", headers=POD | bearer).status_code == 200


def test_metrics_still_need_a_token(db, client):
    assert client.get("/metrics", headers=POD).status_code == 401


@pytest.mark.parametrize("path", ["/", "/sign-in/", "/api/v1/tasks", "/healthz/", "/metrics/x"])
def test_every_other_page_still_checks_the_host(db, client, path):
    assert client.get(path, headers=POD).status_code == 400
