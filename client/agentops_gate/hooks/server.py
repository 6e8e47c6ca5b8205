"""The hook's requests to the AgentOps server."""

import http.client
import json
import os
from contextlib import closing
from typing import Any
from urllib.parse import urlsplit

TIMEOUT_SECONDS = 8
CONNECTIONS = {"http": http.client.HTTPConnection, "https": http.client.HTTPSConnection}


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
        if self._address.scheme not in CONNECTIONS or not self._address.hostname:
            raise ServerError("AGENTOPS_URL is not set to an http:// or https:// address")
        # The error of http.client for a bad header would quote the token.
        if not (self.token and self.token.isascii() and self.token.isprintable()):
            raise ServerError("AGENTOPS_TOKEN is not set to a token")

    def post(self, path: str, body: dict[str, Any], key: str = "") -> dict[str, Any]:
        """Send the body, with an idempotency key if one is given."""
        return self._request(
            "POST", path, json.dumps(body), {"Idempotency-Key": key} if key else {}
        )

    def poll(self, path: str, seconds: int) -> dict[str, Any]:
        """Get something, and let the server wait this long for it to change."""
        return self._request("GET", f"{path}?wait={seconds}", None, {}, seconds)

    def _request(
        self, method: str, path: str, body: str | None, headers: dict[str, str], wait: int = 0
    ) -> dict[str, Any]:
        headers |= {"Authorization": f"Bearer {self.token}", "Content-Type": "application/json"}
        connect = CONNECTIONS[self._address.scheme]
        try:
            with closing(
                connect(self._address.netloc, timeout=TIMEOUT_SECONDS + wait)
            ) as connection:
                connection.request(method, f"{self._address.path}/api/v1{path}", body, headers)
                response = connection.getresponse()
                content = response.read()
        except (OSError, http.client.HTTPException) as error:
            raise ServerError(f"{self.url} did not answer ({error})") from None
        try:
            answer = json.loads(content)
        except ValueError:
            answer = None
        if not isinstance(answer, dict):
            raise ServerError(
                f"{self.url} answered {response.status} without JSON", response.status
            )
        if response.status >= 300:
            detail = answer.get("detail", "")
            raise ServerError(f"the server answered {response.status}: {detail}", response.status)
        return answer
