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
from agentops.sdk.values import Json, parse
from agentops.tasks.paging import DEFAULT_LIMIT, MAX_LIMIT
from audit.actors import Actor
from audit.text import finite

Item = TypeVar("Item")
IdempotencyKey = Annotated[str, Header(alias="Idempotency-Key")]


class Request(HttpRequest):
    auth: Caller


class Bearer(HttpBearer):
    def authenticate(self, request: HttpRequest, token: str) -> Caller | None:
        return caller_with(token)


def caller_with(token: str) -> Caller | None:
    found = tokens.find(token.strip())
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
