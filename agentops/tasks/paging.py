"""Cursor paging, which stays quick and steady while rows are being added."""

from dataclasses import dataclass
from typing import Generic, TypeVar

from django.core import signing
from django.core.exceptions import ValidationError
from django.db.models import Model, Q, QuerySet

Row = TypeVar("Row", bound=Model)

DEFAULT_LIMIT = 50
MAX_LIMIT = 200


@dataclass(frozen=True)
class Page(Generic[Row]):
    items: list[Row]
    next: str | None


def page(
    rows: QuerySet[Row], order: str, cursor: str | None, limit: int = DEFAULT_LIMIT
) -> Page[Row]:
    """`order` is one field, such as "-created_at"; the primary key breaks ties."""
    field = order.removeprefix("-")
    beyond, tie_break = ("gt", "pk") if field == order else ("lt", "-pk")
    signer = signing.Signer(salt=f"cursor {rows.model.__name__} {order}")
    if cursor:
        try:
            value, pk = signer.unsign_object(cursor)
        except signing.BadSignature:
            raise ValidationError("The cursor is not one that this list gave out.") from None
        further = Q(**{f"{field}__{beyond}": value}) | Q(**{f"pk__{beyond}": pk})
        rows = rows.filter(further, **{f"{field}__{beyond}e": value})
    items = list(rows.order_by(order, tie_break)[: limit + 1])
    if len(items) <= limit:
        return Page(items, None)
    last = items[limit - 1]
    return Page(items[:limit], signer.sign_object([str(getattr(last, field)), str(last.pk)]))
