"""One delivery to one channel. Apprise is imported late, because most commands can spare it."""

import json
import re
from datetime import UTC, datetime
from urllib.parse import urlsplit

import requests
from django.conf import settings
from django.core.exceptions import ValidationError
from standardwebhooks import Webhook

from agentops.notify.models import Channel, Notice

TIMEOUT_SECONDS = 15
MAX_LINES = 20
# What a chat service would take for a mention, a link or markup.
INERT = str.maketrans({"<": "\u2039", ">": "\u203a", "[": "(", "]": ")", "`": "'"})


class Undelivered(Exception):
    """Its message has no part of the channel's address, which may be a secret."""


def checked(url: str, is_webhook: bool) -> str:
    """Returns the address as it may be shown."""
    import apprise

    if is_webhook:
        try:
            parts = urlsplit(requests.Request("POST", url).prepare().url or "")
        except ValueError:
            parts = urlsplit("")
        if parts.scheme not in ("http", "https"):
            raise ValidationError("A webhook's address starts with https:// or http://.")
        return f"Webhook at {parts.hostname}"
    if (service := apprise.Apprise.instantiate(url)) is None:
        raise ValidationError(
            "Apprise does not know this address. It takes such as mailtos://USER:PASSWORD@HOST "
            "and slack://TOKEN/CHANNEL. For a signed webhook, add --webhook."
        )
    return str(service.service_name)


def deliver(channel: Channel, notices: list[Notice]) -> None:
    (_post if channel.is_webhook else _tell)(channel, notices)


def _post(channel: Channel, notices: list[Notice]) -> None:
    (notice,) = notices
    data = notice.data | {"text": notice.text, "url": notice.link}
    body = json.dumps(
        {"type": notice.action, "timestamp": notice.created_at.isoformat(), "data": data}
    )
    # This machine's time, since that is what the receiver's is compared with.
    id, moment = f"msg_{notice.pk.hex}", datetime.now(UTC)
    headers = {
        "Content-Type": "application/json",
        "webhook-id": id,
        "webhook-timestamp": str(int(moment.timestamp())),
        "webhook-signature": Webhook(channel.secret).sign(id, moment, body),
    }
    try:
        # Streamed, so that the answer's body is never read.
        with requests.post(
            channel.url,
            body,
            headers=headers,
            timeout=TIMEOUT_SECONDS,
            allow_redirects=False,
            stream=True,
        ) as response:
            status = response.status_code
    except requests.RequestException as error:
        raise Undelivered(type(error).__name__) from None
    if not 200 <= status < 300:
        raise Undelivered(f"It answered {status}.")


def _tell(channel: Channel, notices: list[Notice]) -> None:
    import apprise

    shown = sorted(notices, key=lambda notice: not notice.is_urgent)[:MAX_LINES]
    lines = [f"{_inert(notice.text)}\n{notice.link}" for notice in shown]
    if more := len(notices) - len(shown):
        lines.append(f"And {more:,} more.\n{settings.AGENTOPS_URL}/")
    title = f"AgentOps: {len(notices):,} updates" if len(notices) > 1 else _title(notices[0])
    result = apprise.Apprise(channel.url).notify(
        "\n\n".join(lines),
        title,
        body_format=apprise.NotifyFormat.TEXT,
        timeout=2 * TIMEOUT_SECONDS,
    )
    if not result:
        raise Undelivered(f"{channel.shown} did not take it. The log has the cause.")


def _title(notice: Notice) -> str:
    return f"AgentOps: {re.sub(r'[._]', ' ', notice.action)}"


def _inert(text: str) -> str:
    one_line = "".join(c if c.isprintable() else " " for c in text).translate(INERT)
    return re.sub(r"(?<!\w)@(?=\w)", "@ ", one_line).replace("://", ": //")
