"""The request and response shapes that several routes share: bodies, reasons, calls and lists."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from functools import reduce
from typing import Annotated, Any, Generic, TypeVar
from uuid import UUID

from django.db.models import QuerySet
from ninja import Field, Header, Schema
from pydantic import BaseModel, BeforeValidator, ConfigDict

from agentops.db.pagination import DEFAULT_LIMIT, MAX_LIMIT, Page, Row, page
from agentops.tasks.call_states import CallState
from audit.fields import OctetLength

# Writing a page as JSON stops every thread of the process, so it must not take long.
MAX_PAGE_BYTES = 1024 * 1024

Item = TypeVar("Item")
IdempotencyKey = Annotated[str, Header(alias="Idempotency-Key")]


class Body(BaseModel):
    # Unknown fields are refused. If a misspelt `on_behalf_of` were ignored, that person could
    # approve their own request.
    model_config = ConfigDict(extra="forbid")


class Reason(Body):
    reason: str = ""


class RequiredReason(Body):
    reason: str


def reason_in(payload: Reason | None) -> str:
    """Return the reason from a body that the client may have left out altogether."""
    return payload.reason if payload else ""


class MoneyOut(Schema):
    amount: Decimal
    currency: str


class CallDescriptionOut(Schema):
    task: UUID
    step: int
    tool: str
    summary: str
    state: CallState
    # The label is lazy text, which pydantic does not take for a string.
    label: Annotated[str, BeforeValidator(str)] = Field(validation_alias="state.label")
    detail: str
    since: datetime | None
    amount: MoneyOut | None
    stands_in_for: str


class Paging(Schema):
    limit: Annotated[int, Field(ge=1, le=MAX_LIMIT)] = DEFAULT_LIMIT
    cursor: str | None = None

    def page_of(self, rows: QuerySet[Row], order: str, large_fields: Sequence[str]) -> Page[Row]:
        """Return the requested page, cut short once its `large_fields` reach MAX_PAGE_BYTES."""
        lengths = [OctetLength(name) for name in large_fields]
        keys = rows.select_related(None).prefetch_related(None).only(order.removeprefix("-"))
        keys_and_sizes = keys.annotate(size=reduce(operator.add, lengths))
        candidates: list[Any] = page(keys_and_sizes, order, self.cursor, self.limit).items
        total_bytes = 0
        for count, row in enumerate(candidates, 1):
            total_bytes += row.size
            if total_bytes >= MAX_PAGE_BYTES:
                return page(rows, order, self.cursor, count)
        return page(rows, order, self.cursor, self.limit)


class Listing(Schema, Generic[Item]):
    items: list[Item]
    next: str | None


@dataclass(frozen=True)
class WholeList:
    """What a view returns for a `Listing` that is always short, and so has only one page."""

    items: Sequence[object]
    next: None = None
