"""Every client that AgentOps makes, against a real Valkey that speaks only TLS."""

import json
import socket
from contextlib import contextmanager

import pytest
import trustme

from agentops.stack import binaries
from agentops.stack.home import Home
from agentops.stack.supervisor import SupervisedProcess
from tests.installation import Installation
from tests.ports import free_port

# In a process of its own, because each client reads REDIS_URL once.
TRY_EACH_CLIENT = """
import asyncio, json
from channels.layers import get_channel_layer
from django.conf import settings
from agentops.stack import valkey
from agentops.tasks import queue

def start_up_check():
    if cause := valkey.why_unreachable(settings.REDIS_URL):
        raise ConnectionError(cause)

outcomes = {}
for name, connect in {
    "worker": lambda: queue.celery_app.connection_for_read().ensure_connection(max_retries=0),
    "sender": lambda: queue._broker().ensure_connection(max_retries=0),
    "health": lambda: queue.redis_client().ping(),
    "channels": lambda: asyncio.run(get_channel_layer().group_send("all", {"type": "x"})),
    "up": start_up_check,
}.items():
    try:
        connect()
        outcomes[name] = "connected"
    except Exception as error:
        outcomes[name] = "refused" if "certificate verify failed" in str(error) else repr(error)
print(json.dumps(outcomes))
"""
CLIENTS = ["worker", "sender", "health", "channels", "up"]


@pytest.fixture(scope="module")
def authority():
    return trustme.CA()


@pytest.fixture(scope="module")
def ca_file(authority):
    with authority.cert_pem.tempfile() as path:
        yield path


@contextmanager
def tls_valkey(authority, certified_name, folder):
    home, port = Home(folder / "valkey"), free_port()
    pem = authority.issue_cert(certified_name).private_key_and_cert_chain_pem.bytes().decode()
    certificate = home.write("server.pem", pem)
    config = home.write(
        "valkey.conf",
        f'bind 127.0.0.1\nport 0\ntls-port {port}\nrequirepass hush\nsave ""\n'
        f"tls-cert-file {certificate}\ntls-key-file {certificate}\ntls-auth-clients no\n",
    )

    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    argv = [str(binaries.program("valkey-server")), str(config)]
    log = home.folder("logs") / "valkey.log"
    with SupervisedProcess(
        home, "valkey", argv, {"cwd": config.parent}, is_ready=is_listening, log=log
    ):
        yield f"rediss://:hush@127.0.0.1:{port}/0"


def outcomes(folder, url, **variables):
    with Installation(folder, REDIS_URL=url, **variables) as site:
        # No client here needs the database, and naming one spares the start of an embedded one.
        site.env["DATABASE_URL"] = f"postgresql://127.0.0.1:{free_port()}/unused"
        return json.loads(site.command("shell", "--no-imports", "--command", TRY_EACH_CLIENT))


@pytest.mark.parametrize(
    ("certified_name", "query", "outcome"),
    [
        ("127.0.0.1", "", "refused"),
        ("127.0.0.1", "?ssl_ca_certs={ca}", "connected"),
        ("127.0.0.1", "?ssl_ca_certs={ca}&ssl_cert_reqs=CERT_REQUIRED", "connected"),
        ("other.example", "?ssl_ca_certs={ca}", "refused"),
        ("other.example", "?ssl_ca_certs={ca}&ssl_check_hostname=false", "connected"),
        ("other.example", "?ssl_cert_reqs=none", "connected"),
    ],
)
def test_all_clients_check_the_certificate_as_the_url_says(
    authority, ca_file, tmp_path, certified_name, query, outcome
):
    with tls_valkey(authority, certified_name, tmp_path) as url:
        found = outcomes(tmp_path, url + query.format(ca=ca_file))
    assert found == dict.fromkeys(CLIENTS, outcome)


@pytest.mark.parametrize(
    ("certified_name", "outcome"), [("127.0.0.1", "connected"), ("other.example", "refused")]
)
def test_a_plain_url_needs_the_right_name_from_an_authority_that_the_system_trusts(
    authority, ca_file, tmp_path, certified_name, outcome
):
    with tls_valkey(authority, certified_name, tmp_path) as url:
        found = outcomes(tmp_path, url, SSL_CERT_FILE=ca_file)
    assert found == dict.fromkeys(CLIENTS, outcome)


def test_another_projects_celery_variable_does_not_redirect_the_queue(authority, ca_file, tmp_path):
    elsewhere = f"redis://127.0.0.1:{free_port()}/0"
    with tls_valkey(authority, "127.0.0.1", tmp_path) as url:
        found = outcomes(tmp_path, f"{url}?ssl_ca_certs={ca_file}", CELERY_BROKER_URL=elsewhere)
    assert found == dict.fromkeys(CLIENTS, "connected")
