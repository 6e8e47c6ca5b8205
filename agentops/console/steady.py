"""Lists that hold still while they are read: newer rows wait behind a count."""

from contextlib import suppress
from datetime import datetime

from django.http import HttpRequest
from django.utils.dateparse import parse_datetime


def shown_at(request: HttpRequest) -> datetime | None:
    """When the list was first drawn, if this request refreshes it."""
    with suppress(ValueError):
        moment = parse_datetime(request.GET.get("shown_at", ""))
        if moment and moment.tzinfo:
            return moment
    return None
