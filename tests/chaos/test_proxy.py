"""The proxy cuts a connection in the ways that the run says it does."""

import socket

import pytest

from tests.chaos.proxy import Proxy


@pytest.fixture
def line():
    """The proxy, and the two ends of a connection through it."""
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        Proxy(listener.getsockname()[1]) as proxy,
        socket.create_connection(proxy.server_address, timeout=60) as client,
        listener.accept()[0] as server,
    ):
        yield proxy, client, server


def test_what_is_sent_into_the_silence_arrives_only_afterwards(line):
    proxy, client, server = line
    with proxy.silent():
        client.sendall(b"commit")
        server.settimeout(0.2)
        with pytest.raises(TimeoutError):
            server.recv(10)
    server.settimeout(60)
    assert server.recv(10) == b"commit"


def test_a_reset_reaches_the_client_and_the_server_gets_nothing_more(line):
    proxy, client, server = line
    with proxy.resetting(), pytest.raises(ConnectionResetError):
        client.recv(10)
    assert server.recv(10) == b""
