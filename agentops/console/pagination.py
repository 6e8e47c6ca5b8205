"""Lists that hold still while they are read: newer rows wait behind a count."""

from contextlib import suppress
from datetime import datetime

from django.core.exceptions import BadRequest, ValidationError
from django.db.models import QuerySet
from django.http import HttpRequest
from django.utils.dateparse import parse_datetime

from agentops.db.pagination import DEFAULT_LIMIT, Page, Row, page


def paginate(
    request: HttpRequest, rows: QuerySet[Row], order: str, limit: int = DEFAULT_LIMIT
) -> Page[Row]:
    try:
        return page(rows, order, request.GET.get("cursor"), limit)
    except ValidationError as error:
        raise BadRequest(error.message) from None


def shown_at(request: HttpRequest) -> datetime | None:
    """When the list was first drawn, if this request refreshes it."""
    with suppress(ValueError):
        moment = parse_datetime(request.GET.get("shown_at", ""))
        if moment and moment.tzinfo:
            return moment
    return None
