"""Pages through the console's lists, and keeps a list still while someone reads it.

An open list refreshes itself, and sends `shown_at`: the time at which it was first drawn. Rows
that are newer than that are only counted ("3 new"), so that no row moves under the reader's mouse.
"""

from datetime import MAXYEAR, MINYEAR, datetime

from django.core.exceptions import BadRequest, ValidationError
from django.db.models import QuerySet
from django.http import HttpRequest
from django.utils.dateparse import parse_datetime
from django.utils.translation import gettext

from agentops.db.pagination import DEFAULT_LIMIT, Page, Row, page
from agentops.exceptions import explain


def paginate(
    request: HttpRequest, rows: QuerySet[Row], order: str, limit: int = DEFAULT_LIMIT
) -> Page[Row]:
    """Return the page that the URL's cursor asks for. Raises BadRequest for an invalid cursor."""
    try:
        return page(rows, order, request.GET.get("cursor"), limit)
    except ValidationError as error:
        raise BadRequest(explain(error)) from None


def first_shown_at(request: HttpRequest) -> datetime | None:
    """Return when the list was first drawn, or None if this request is not a refresh."""
    try:
        shown_at = parse_datetime(request.GET.get("shown_at", ""))
    except ValueError:
        return None
    # At either end of the calendar, moving it to another zone or by a moment would overflow.
    if shown_at and shown_at.year in (MINYEAR, MAXYEAR):
        raise BadRequest(gettext("shown_at is not a time that a list gave out."))
    return shown_at if shown_at and shown_at.tzinfo else None
