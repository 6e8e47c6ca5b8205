"""Adds a webhook on loopback, and reads what the servers there have received."""

import json

from agentops.accounts.callers import THE_SERVER
from agentops.notify import channels


def webhook(http, name="hook", **options):
    return channels.add(THE_SERVER, name, f"http://{http.address}", is_webhook=True, **options)


def bodies(http):
    return [json.loads(body) for _, body in http.requests]


def text(mail):
    return mail.get_body(["plain"]).get_content()
