"""What all routes share: the caller, JSON in and out, and lists."""

from datetime import datetime
from typing import Annotated, Any, Generic, TypeVar

from django.http import HttpRequest
from ninja import Field, Header, Schema
from ninja.parser import Parser
from ninja.renderers import JSONRenderer
from ninja.responses import NinjaJSONEncoder
from ninja.security import HttpBearer
from pydantic import BaseModel, ConfigDict

from agentops.accounts import tokens
from agentops.accounts.callers import Caller
from agentops.api import rate
from agentops.sdk.values import Json, parse
from agentops.tasks.paging import DEFAULT_LIMIT, MAX_LIMIT
from audit.actors import Actor
from audit.text import finite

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
        if not (caller and self._at_any_rate):
            rate.count(caller, request.META.get("REMOTE_ADDR", ""))
        return caller

    def authenticate(self, request: HttpRequest, token: str) -> Caller | None:
        return caller_of(request)


def caller_of(request: HttpRequest) -> Caller | None:
    return caller_with(request.headers.get("Authorization", ""))


def caller_with(authorization: str) -> Caller | None:
    scheme, _, token = authorization.partition(" ")
    found = tokens.find(token.strip()) if scheme.lower() == "bearer" else None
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


class Listing(Schema, Generic[Item]):
    items: list[Item]
    next: str | None


class StrictParser(Parser):
    def parse_body(self, request: HttpRequest) -> Json:
        return parse(request.body)


class ExactTimes(NinjaJSONEncoder):
    def default(self, o: Any) -> Any:
        # Django would cut a time to milliseconds, and it could then not be given back as a bound.
        return (
            o.isoformat().replace("+00:00", "Z") if isinstance(o, datetime) else super().default(o)
        )


class FiniteRenderer(JSONRenderer):
    encoder_class = ExactTimes

    def render(self, request: HttpRequest, data: Any, *, response_status: int) -> Any:
        return super().render(request, finite(data), response_status=response_status)
