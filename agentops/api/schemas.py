"""What all routes share: the caller, JSON in and out, and lists."""

import logging
import operator
from collections.abc import Sequence
from datetime import datetime
from functools import reduce
from itertools import accumulate
from subprocess import SubprocessError
from typing import Annotated, Any, Generic, TypeVar

from django.core.exceptions import ValidationError
from django.db.models import Func, IntegerField, QuerySet
from django.http import HttpRequest
from ninja import Field, Header, Schema
from ninja.parser import Parser
from ninja.renderers import JSONRenderer
from ninja.responses import NinjaJSONEncoder
from ninja.security import HttpBearer
from pydantic import BaseModel, ConfigDict

from agentops.accounts import tokens
from agentops.accounts.callers import Caller
from agentops.api import long_polling, oversized, throttling
from agentops.api.scheduler import ServerBusy
from agentops.db.pagination import DEFAULT_LIMIT, MAX_LIMIT, Page, Row, page
from agentops.sdk.errors import Unstorable
from agentops.sdk.values import Json, parse_json
from agentops.sdk.values.plain_json import MAX_DEPTH, MAX_VALUE_BYTES
from audit.actors import Actor
from audit.text import replace_non_finite

logger = logging.getLogger(__name__)

# Writing a page as JSON stops every thread of the process, so it must not take long.
MAX_PAGE_BYTES = 1024 * 1024

Item = TypeVar("Item")
IdempotencyKey = Annotated[str, Header(alias="Idempotency-Key")]


class Request(HttpRequest):
    auth: Caller


class Bearer(HttpBearer):
    """Finds the caller, and counts the request against their rate."""

    def __init__(self, *, at_any_rate: bool = False) -> None:
        super().__init__()
        self._at_any_rate = at_any_rate

    def __call__(self, request: HttpRequest) -> Caller | None:
        caller: Caller | None = super().__call__(request)
        if not (caller and (self._at_any_rate or long_polling.state_of(request).is_repeat)):
            throttling.count_request(caller, request.META.get("REMOTE_ADDR", ""))
        return caller

    def authenticate(self, request: HttpRequest, token: str) -> Caller | None:
        return caller_of(request)


def caller_of(request: HttpRequest) -> Caller | None:
    return caller_with(request.headers.get("Authorization", ""))


def bearer_token(authorization: str) -> str:
    """Return the token in an Authorization header, or an empty string if it has none."""
    scheme, _, token = authorization.partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


def caller_with(authorization: str) -> Caller | None:
    found = tokens.find(token) if (token := bearer_token(authorization)) else None
    return Caller(Actor(found.user.username, "api", found.pk), found.user) if found else None


class Body(BaseModel):
    # A misspelt `on_behalf_of` that was ignored would let that person check their own request.
    model_config = ConfigDict(extra="forbid")


class Reason(Body):
    reason: str = ""


class RequiredReason(Body):
    reason: str


class Paging(Schema):
    limit: Annotated[int, Field(ge=1, le=MAX_LIMIT)] = DEFAULT_LIMIT
    cursor: str | None = None

    def page_of(self, rows: QuerySet[Row], order: str, bulky: Sequence[str]) -> Page[Row]:
        """The page, cut short once its `bulky` columns add up to MAX_PAGE_BYTES."""
        # PostgreSQL knows a value's length without reading the value.
        lengths = [
            Func(name, function="octet_length", output_field=IntegerField()) for name in bulky
        ]
        keys = rows.select_related(None).prefetch_related(None).only(order.removeprefix("-"))
        sized = keys.annotate(size=reduce(operator.add, lengths))
        listed: list[Any] = page(sized, order, self.cursor, self.limit).items
        totals = accumulate(row.size for row in listed)
        full_at = (count for count, total in enumerate(totals, 1) if total >= MAX_PAGE_BYTES)
        return page(rows, order, self.cursor, next(full_at, self.limit))


class Listing(Schema, Generic[Item]):
    items: list[Item]
    next: str | None


class BodyTooLarge(ValidationError):
    def __init__(self, found: oversized.Oversized) -> None:
        super().__init__(f"The {found.name} cannot be stored: {found.cause}.")
        self.found = found


def refuse_oversized(body: bytes, *, levels: int) -> None:
    """Raise BodyTooLarge if a value, `levels` objects deep in the body, is past a limit."""
    try:
        found = oversized.find(body, levels, MAX_VALUE_BYTES, MAX_DEPTH)
    except (OSError, SubprocessError) as error:
        logger.warning("A large body could not be measured: %r", error)
        raise ServerBusy from error
    if found:
        raise BodyTooLarge(found)


class StrictParser(Parser):
    def parse_body(self, request: HttpRequest) -> Json:
        try:
            refuse_oversized(request.body, levels=1)
        except BodyTooLarge as error:
            is_report = request.resolver_match and request.resolver_match.url_name == "report_call"
            if not (is_report and error.found.name == "result"):
                raise
            # The call has been made, so its report is taken without the result.
            return error.found.plain_fields | {"result": Unstorable(error.found.cause)}
        return parse_json(request.body)


class ExactTimes(NinjaJSONEncoder):
    def default(self, o: Any) -> Any:
        # Django would cut a time to milliseconds, and it could then not be given back as a bound.
        return (
            o.isoformat().replace("+00:00", "Z") if isinstance(o, datetime) else super().default(o)
        )


class FiniteRenderer(JSONRenderer):
    encoder_class = ExactTimes

    def render(self, request: HttpRequest, data: Any, *, response_status: int) -> Any:
        return super().render(request, replace_non_finite(data), response_status=response_status)
