"""The hook's requests to the AgentOps server.

They are written straight to a socket. Importing `http.client` takes a quarter of the hook's start,
and the agent waits for that twice in each call.
"""

import json
import os
import re
import socket
from typing import Any, BinaryIO
from urllib.parse import urlsplit

TIMEOUT_SECONDS = 8
PORTS = {"http": 80, "https": 443}


class ServerError(Exception):
    """The server did not do what was asked. `status` is None if it gave no answer."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status

    @property
    def is_temporary(self) -> bool:
        return self.status is None or self.status == 429 or self.status >= 500


class Server:
    """The server that `AGENTOPS_URL` names. Making one raises ServerError if a setting is bad."""

    def __init__(self) -> None:
        self.url = os.environ.get("AGENTOPS_URL", "").strip().rstrip("/")
        self.token = os.environ.get("AGENTOPS_TOKEN", "").strip()
        self._address = urlsplit(self.url)
        if self._address.scheme not in PORTS or not self._address.hostname:
            raise ServerError("AGENTOPS_URL is not set to an http:// or https:// address")
        # It goes into a header as it is.
        if not (self.token and self.token.isascii() and self.token.isprintable()):
            raise ServerError("AGENTOPS_TOKEN is not set to a token")

    def post(self, path: str, body: dict[str, Any], key: str = "") -> dict[str, Any]:
        """Send the body, with an idempotency key if one is given."""
        return self._request(
            "POST", path, json.dumps(body), {"Idempotency-Key": key} if key else {}
        )

    def poll(self, path: str, seconds: int) -> dict[str, Any]:
        """Get something, and let the server wait this long for it to change."""
        return self._request("GET", f"{path}?wait={seconds}", "", {}, seconds)

    def _request(
        self, method: str, path: str, body: str, headers: dict[str, str], wait: int = 0
    ) -> dict[str, Any]:
        headers |= {
            "Host": self._address.netloc,
            "Authorization": f"Bearer {self.token}",
            "Content-Type": "application/json",
            "Content-Length": str(len(body)),
            "Connection": "close",
        }
        lines = [f"{method} {self._address.path}/api/v1{path} HTTP/1.1"]
        lines += [f"{name}: {value}" for name, value in headers.items()]
        try:
            with self._connect(TIMEOUT_SECONDS + wait) as connection:
                connection.sendall("\r\n".join([*lines, "", body]).encode())
                with connection.makefile("rb") as response:
                    status, content = _read_response(response)
        except (OSError, ValueError) as error:
            raise ServerError(f"{self.url} did not answer ({error})") from None
        try:
            answer = json.loads(content)
        except ValueError:
            answer = None
        if not isinstance(answer, dict):
            raise ServerError(f"{self.url} answered {status} without JSON", status)
        if status >= 300:
            raise ServerError(f"the server answered {status}: {answer.get('detail', '')}", status)
        return answer

    def _connect(self, timeout: int) -> socket.socket:
        address = self._address
        port = address.port or PORTS[address.scheme]
        connection = socket.create_connection((address.hostname, port), timeout)
        if address.scheme == "http":
            return connection
        import ssl

        return ssl.create_default_context().wrap_socket(
            connection, server_hostname=address.hostname
        )


def _read_response(response: BinaryIO) -> tuple[int, bytes]:
    """Return the status and the body. Raises ValueError if it is not HTTP."""
    if not (status := re.match(rb"HTTP/1\.[01] (\d{3})", response.readline())):
        raise ValueError("no HTTP response came")
    headers = {}
    while line := response.readline().strip().lower():
        name, _, value = line.partition(b":")
        headers[name] = value.strip()
    if headers.get(b"transfer-encoding") != b"chunked":
        return int(status[1]), response.read(int(headers.get(b"content-length", -1)))
    chunks = []
    while size := int(response.readline().partition(b";")[0], 16):
        chunks.append(response.read(size))
        response.readline()
    return int(status[1]), b"".join(chunks)
