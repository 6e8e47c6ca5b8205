from django.core.exceptions import BadRequest, ValidationError
from django.db.models import QuerySet
from django.http import HttpRequest

from agentops.db.pagination import DEFAULT_LIMIT, Page, Row, page


def page_of(
    request: HttpRequest, rows: QuerySet[Row], order: str, limit: int = DEFAULT_LIMIT
) -> Page[Row]:
    try:
        return page(rows, order, request.GET.get("cursor"), limit)
    except ValidationError as error:
        raise BadRequest(error.message) from None
