"""Cursor paging, which stays quick and steady while rows are being added."""

from dataclasses import dataclass
from typing import Generic, TypeVar

from django.core import signing
from django.core.exceptions import ValidationError
from django.db.models import Model, Q, QuerySet
from django.utils.translation import gettext

Row = TypeVar("Row", bound=Model)

DEFAULT_LIMIT = 50
MAX_LIMIT = 200


@dataclass(frozen=True)
class Page(Generic[Row]):
    """Some rows, and the cursor of the next page if there is one."""

    items: list[Row]
    next: str | None


class Cursors:
    """Makes and reads the cursors of one list.

    A cursor names the last row of a page, by the field that orders the list and by its primary key.
    """

    def __init__(self, model: type[Model], order: str) -> None:
        self._field = order.removeprefix("-")
        self._signer = signing.Signer(salt=f"cursor {model.__name__} {order}")

    def read(self, cursor: str) -> tuple[str, str]:
        """Return the field's value and the primary key in a cursor. Raises ValidationError."""
        try:
            value, pk = self._signer.unsign_object(cursor)
        except signing.BadSignature:
            raise ValidationError(
                gettext("The cursor is not one that this list gave out.")
            ) from None
        return value, pk

    def cut(self, items: list[Row], limit: int) -> Page[Row]:
        """Return the first `limit` items as a page. It has a next page if items are left over."""
        if len(items) <= limit:
            return Page(items, None)
        last = items[limit - 1]
        position = [str(getattr(last, self._field)), str(last.pk)]
        return Page(items[:limit], self._signer.sign_object(position))


def page(
    rows: QuerySet[Row], order: str, cursor: str | None, limit: int = DEFAULT_LIMIT
) -> Page[Row]:
    """Return the page of rows after the cursor, or the first page if there is no cursor.

    `order` is one field, such as "-created_at". The primary key breaks ties.
    """
    field = order.removeprefix("-")
    beyond, at_or_beyond, tie_break = (
        ("gt", "gte", "pk") if field == order else ("lt", "lte", "-pk")
    )
    cursors = Cursors(rows.model, order)
    if cursor:
        value, pk = cursors.read(cursor)
        further = Q(**{f"{field}__{beyond}": value}) | Q(**{f"pk__{beyond}": pk})
        rows = rows.filter(further, **{f"{field}__{at_or_beyond}": value})
    return cursors.cut(list(rows.order_by(order, tie_break)[: limit + 1]), limit)
