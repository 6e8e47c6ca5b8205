"""Makes one delivery to one channel: a signed webhook, or a digest through Apprise.

Apprise is imported inside the functions, because that is slow and most commands do not need it.
"""

import json
import logging
import re
import threading
import traceback
from datetime import UTC, datetime
from itertools import accumulate
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

import requests
from django.core.exceptions import ValidationError
from django.utils import translation
from django.utils.translation import gettext, gettext_lazy
from standardwebhooks import Webhook

from agentops.notify.models import Channel, DeliveryError, Notice
from agentops.page_urls import page_url

if TYPE_CHECKING:
    from apprise import NotifyBase

logger = logging.getLogger(__name__)

TIMEOUT_SECONDS = 15
MAX_DELIVERY_SECONDS = 30
# A digest shows this many notices, or as many as fill about this many of its service's messages.
MAX_SHOWN = 20
MAX_MESSAGES = 5
# What a chat service would take for a mention, a link or markup.
MARKUP_REPLACEMENTS = str.maketrans({"<": "\u2039", ">": "\u203a", "[": "(", "]": ")", "`": "'"})
# An @ within a word is part of an address. Chinese has no spaces, so its letters do not count.
MENTION = re.compile(r"(?<![^\W\u3400-\u9fff])@(?=\w)")
# The subject line of a digest that has one notice, by its event's action.
TITLES = {
    "approval.requested": gettext_lazy("AgentOps: approval requested"),
    "approval.revised": gettext_lazy("AgentOps: approval revised"),
    "approval.edited": gettext_lazy("AgentOps: approval edited"),
    "approval.voted": gettext_lazy("AgentOps: approval voted"),
    "approval.reminded": gettext_lazy("AgentOps: approval reminded"),
    "approval.overdue": gettext_lazy("AgentOps: approval overdue"),
    "approval.expired": gettext_lazy("AgentOps: approval expired"),
    "task.completed": gettext_lazy("AgentOps: task completed"),
    "task.failed": gettext_lazy("AgentOps: task failed"),
    "task.rolled_back": gettext_lazy("AgentOps: task rolled back"),
    "task.cancelled": gettext_lazy("AgentOps: task cancelled"),
    "breaker.opened": gettext_lazy("AgentOps: breaker opened"),
    "breaker.closed": gettext_lazy("AgentOps: breaker closed"),
    "kill_switch.tripped": gettext_lazy("AgentOps: kill switch tripped"),
    "kill_switch.released": gettext_lazy("AgentOps: kill switch released"),
    "step.contradicted": gettext_lazy("AgentOps: step contradicted"),
    "alert.opened": gettext_lazy("AgentOps: alert opened"),
    "alert.resolved": gettext_lazy("AgentOps: alert resolved"),
    "channel.tested": gettext_lazy("AgentOps: channel tested"),
}


class Undelivered(Exception):
    """A delivery has failed. The message never quotes the address, which may be a secret."""


def validate_address(url: str, is_webhook: bool) -> str:
    """Raise ValidationError for a bad address. Returns a name for it that holds no secret."""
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
            "Apprise cannot use this address. Write one such as slack://TOKEN/CHANNEL or "
            "mailtos://USER:PASSWORD@HOST?from=SENDER&to=READER. "
            "For a signed webhook, add --webhook."
        )
    return str(service.service_name)


def next_digest(channel: Channel, notices: list[Notice]) -> list[Notice]:
    """Return those of the notices, urgent ones first, that the next digest should cover.

    A digest only counts the notices for which it has no room. An urgent notice is never merely
    counted: it waits for the next digest, which follows at once.
    """
    with translation.override(channel.language):
        room = _count_that_fit(_service(channel), notices)
    return notices[:room] if any(notice.is_urgent for notice in notices[room:]) else notices


def deliver(channel: Channel, notices: list[Notice]) -> None:
    """Send the notices in the channel's language. Raises Undelivered.

    It takes no longer than MAX_DELIVERY_SECONDS.
    """
    # The thread puts in why it failed, or "" if it did not.
    failures: SimpleQueue[str] = SimpleQueue()

    def send() -> None:
        try:
            with translation.override(channel.language):
                if channel.is_webhook:
                    _post_webhook(channel, notices)
                else:
                    _send_digest(channel, notices)
            failures.put("")
        except Undelivered as error:
            failures.put(error.args[0])
        except Exception as error:
            # Without the error's message, which may quote the channel's address.
            name, where = type(error).__name__, "".join(traceback.format_tb(error.__traceback__))
            logger.error("Sending to %s raised %s.\n%s", channel, name, where)
            failures.put(DeliveryError.DELIVERY_RAISED(name=name))

    # A socket's timeout starts again with every byte, so only a thread can bound the whole time.
    threading.Thread(target=send, name=f"deliver to {channel}", daemon=True).start()
    try:
        failure = failures.get(timeout=MAX_DELIVERY_SECONDS)
    except Empty:
        failure = DeliveryError.DELIVERY_TIMED_OUT(seconds=MAX_DELIVERY_SECONDS)
    if failure:
        raise Undelivered(failure)


def _post_webhook(channel: Channel, notices: list[Notice]) -> None:
    (notice,) = notices
    data = notice.data | {"text": notice.translated_text, "url": notice.link}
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
        raise Undelivered(DeliveryError.DELIVERY_STATUS(status=status))


def _send_digest(channel: Channel, notices: list[Notice]) -> None:
    import apprise

    if (service := _service(channel)) is None:
        raise Undelivered(DeliveryError.DELIVERY_ADDRESS_UNKNOWN())
    room = _count_that_fit(service, notices)
    entries = [_entry(notice) for notice in notices[:room]]
    if more := len(notices) - room:
        rest = gettext("And {count} more.").format(count=f"{more:,}")
        entries.append(f"{rest}\n{page_url('notifications')}")
    title, body = _title(notices), "\n\n".join(entries)
    if not apprise.Apprise(service).notify(body, title, body_format=apprise.NotifyFormat.TEXT):
        raise Undelivered(DeliveryError.DELIVERY_REFUSED(service=channel.shown))


def _service(channel: Channel) -> "NotifyBase | None":
    import apprise

    # With a time limit of its own, Apprise would send from one small pool of threads, which a few
    # slow channels fill. `deliver` sets the limit instead.
    asset = apprise.AppriseAsset(async_mode=False, service_timeout=0)
    service = apprise.Apprise.instantiate(channel.url, asset=asset)
    if service is not None:
        # By default a long text is passed on whole, and the service refuses or cuts it.
        service.overflow_mode = apprise.OverflowMode.SPLIT
    return service


def _count_that_fit(service: "NotifyBase | None", notices: list[Notice]) -> int:
    """Return how many of the notices a digest to this service shows in full: at least one."""
    if service is None:
        return len(notices)
    most = MAX_SHOWN
    if service.body_max_line_count:
        # Apprise cuts off further lines. A notice takes three, and so may the title and the count.
        most = min(most, service.body_max_line_count // 3 - 1)
    lengths = accumulate(len(_entry(notice)) for notice in notices[: max(most, 1)])
    return max(sum(length <= MAX_MESSAGES * service.body_maxlen for length in lengths), 1)


def _entry(notice: Notice) -> str:
    return f"{_without_markup(notice.translated_text)}\n{notice.link}"


def _title(notices: list[Notice]) -> str:
    if len(notices) > 1:
        return gettext("AgentOps: {count} updates").format(count=f"{len(notices):,}")
    return str(TITLES.get(notices[0].action, "AgentOps"))


def _without_markup(text: str) -> str:
    one_line = "".join(c if c.isprintable() else " " for c in text).translate(MARKUP_REPLACEMENTS)
    return MENTION.sub("@ ", one_line).replace("://", ": //")
