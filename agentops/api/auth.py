"""Finds the caller of a request from its bearer token."""

from django.http import HttpRequest
from ninja.security import HttpBearer

from agentops.accounts import tokens
from agentops.accounts.callers import Caller
from agentops.api import long_polling, throttling
from audit.actors import Actor


class Request(HttpRequest):
    """A request that has passed `Bearer`. Views use it as a type annotation."""

    auth: Caller


class Bearer(HttpBearer):
    """Finds the caller, and counts the request against their rate limit.

    A route that must never refuse a valid caller with 429 passes `throttle=False`.
    """

    def __init__(self, *, throttle: bool = True) -> None:
        super().__init__()
        self._throttle = throttle

    def __call__(self, request: HttpRequest) -> Caller | None:
        caller: Caller | None = super().__call__(request)
        # A long poll passes through here again after each wait, but counts as one request.
        is_exempt = not self._throttle or long_polling.state_of(request).is_repeat
        if caller is None or not is_exempt:
            throttling.count_request(caller, request.META.get("REMOTE_ADDR", ""))
        return caller

    def authenticate(self, request: HttpRequest, token: str) -> Caller | None:
        return caller_for_request(request)


def caller_for_request(request: HttpRequest) -> Caller | None:
    """Return the owner of the request's token, or None if it has no valid one."""
    return caller_for_header(request.headers.get("Authorization", ""))


def caller_for_header(authorization: str) -> Caller | None:
    """Return the owner of the token in an Authorization header, or None if it is not valid."""
    secret = bearer_token(authorization)
    token = tokens.find(secret) if secret else None
    if token is None:
        return None
    return Caller(Actor(token.user.username, "api", token.pk), token.user)


def bearer_token(authorization: str) -> str:
    """Return the token in an Authorization header, or an empty string if it has none."""
    scheme, _, token = authorization.partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""
