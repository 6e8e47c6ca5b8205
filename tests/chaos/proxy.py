"""A TCP proxy on loopback, which can cut its clients off from the server behind it."""

import select
import socket
import struct
import threading
from contextlib import contextmanager, suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer

# How soon an idle connection is reset.
POLL_SECONDS = 0.05
# With this SO_LINGER, closing a socket sends a reset.
DO_NOT_LINGER = struct.pack("ii", 1, 0)


class Proxy(ThreadingTCPServer):
    """As a context manager, it serves during the block."""

    daemon_threads, request_queue_size = True, 100

    def __init__(self, server_port):
        super().__init__(("127.0.0.1", 0), Relay)
        self.server_port, self.port = server_port, self.server_address[1]
        self.is_resetting, self.is_passing = False, threading.Event()
        self.is_passing.set()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    @contextmanager
    def silent(self):
        """Nothing gets through, not even a close. It all arrives afterwards, as TCP resends it."""
        self.is_passing.clear()
        try:
            yield
        finally:
            self.is_passing.set()

    @contextmanager
    def resetting(self):
        """Every connection is reset, and so is each new one."""
        self.is_resetting = True
        try:
            yield
        finally:
            self.is_resetting = False


class Relay(BaseRequestHandler):
    def handle(self):
        self.server.is_passing.wait()
        address = ("127.0.0.1", self.server.server_port)
        with suppress(OSError), self.request as client, socket.create_connection(address) as server:
            other_end = {client: server, server: client}
            for end in other_end:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while True:
                readable, _, _ = select.select(other_end, [], [], POLL_SECONDS)
                self.server.is_passing.wait()
                if self.server.is_resetting:
                    client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, DO_NOT_LINGER)
                    return
                for end in readable:
                    if not (data := end.recv(65536)):
                        return
                    other_end[end].sendall(data)
