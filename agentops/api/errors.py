"""Turns each error into an RFC 9457 problem document. `RESPONSES` gives the status for each."""

import logging
from collections.abc import Awaitable, Callable
from http import HTTPStatus
from typing import Any

from django.conf import settings
from django.core.exceptions import PermissionDenied, TooManyFieldsSent, ValidationError
from django.db import OperationalError
from django.http import Http404, HttpRequest, HttpResponse, JsonResponse
from django.utils.deprecation import MiddlewareMixin
from django.views.decorators.csrf import csrf_exempt
from ninja import NinjaAPI, errors

from agentops.api.json_bodies import ValueTooLarge
from agentops.api.scheduler import ServerBusy
from agentops.api.throttling import Throttled
from agentops.exceptions import Conflict, NotFound, explain

logger = logging.getLogger(__name__)

NO_TOKEN = (
    "Send a valid token as `Authorization: Bearer TOKEN`. One may have expired or been revoked."
)
TOO_MANY_FIELDS = f"A query may have up to {settings.DATA_UPLOAD_MAX_NUMBER_FIELDS:,} fields."
CONTENT_TYPE = "application/problem+json"
MAX_DETAIL_CHARS = 4000
MAX_FIELDS_DESCRIBED = 10


def problem(status: int, detail: str) -> JsonResponse:
    """Return an error response whose `detail` tells the client what is wrong."""
    # The detail may quote a name of any length. What is wrong is said before or after the name.
    if len(detail) > MAX_DETAIL_CHARS:
        detail = f"{detail[:300]}…{detail[-300:]}"
    document = {"type": "about:blank", "title": HTTPStatus(status).phrase, "status": status}
    response = JsonResponse(document | {"detail": detail}, status=status, content_type=CONTENT_TYPE)
    if status == 401:
        response["WWW-Authenticate"] = "Bearer"
    return response


def _throttled(error: Throttled) -> JsonResponse:
    response = problem(429, str(error))
    response["Retry-After"] = error.retry_after
    return response


async def send_response(send: Callable[[Any], Awaitable[None]], response: HttpResponse) -> None:
    """Send a response over ASGI, for a request that does not go through Django."""
    response["Content-Length"] = len(response.content)
    headers = [(name.lower().encode(), value.encode()) for name, value in response.items()]
    await send({"type": "http.response.start", "status": response.status_code, "headers": headers})
    await send({"type": "http.response.body", "body": response.content})


@csrf_exempt
def no_such_route(request: HttpRequest) -> HttpResponse:
    """Answer an unknown path under /api/ with a problem document, in place of an HTML page."""
    return problem(404, "There is no such route. /api/v1/openapi.json lists them.")


class WrongMethodMiddleware(MiddlewareMixin):
    """Turns the API's 405 into a problem document. Ninja asks no exception handler about it."""

    def process_response(self, request: HttpRequest, response: HttpResponse) -> HttpResponse:
        if response.status_code != 405 or not request.path.startswith("/api/"):
            return response
        replacement = problem(405, f"This route takes {response['Allow']}.")
        replacement["Allow"] = response["Allow"]
        return replacement


def _describe_invalid_fields(error: errors.ValidationError) -> str:
    sentences = []
    for invalid in error.errors[:MAX_FIELDS_DESCRIBED]:
        # "payload" is only what the views call their parameter.
        field = ".".join(str(part) for part in invalid["loc"] if part != "payload")
        sentences.append(f"{field}: {invalid['msg']}.")
    return " ".join(sentences)


def _unreadable_body(error: errors.HttpError) -> JsonResponse:
    """Answer for the parser's own error, which Ninja has wrapped in an HttpError."""
    if isinstance(error.__cause__, ValueTooLarge | ServerBusy):
        return response_for(error.__cause__)
    if error.__cause__:
        return problem(422, f"The body is not valid JSON: {error.__cause__}.")
    return problem(error.status_code, str(error))


def _unexpected(error: Exception) -> JsonResponse:
    logger.error("An API request failed", exc_info=error)
    return problem(500, "The server failed. Its log has the cause.")


# The first class that matches is used.
RESPONSES: dict[type[Exception], Callable[[Any], JsonResponse]] = {
    errors.AuthenticationError: lambda _: problem(401, NO_TOKEN),
    PermissionDenied: lambda error: problem(403, str(error)),
    NotFound: lambda error: problem(404, str(error)),
    Http404: lambda error: problem(404, str(error)),
    Conflict: lambda error: problem(409, str(error)),
    ValidationError: lambda error: problem(422, explain(error)),
    errors.ValidationError: lambda error: problem(422, _describe_invalid_fields(error)),
    TooManyFieldsSent: lambda _: problem(422, TOO_MANY_FIELDS),
    Throttled: _throttled,
    ServerBusy: lambda _: problem(503, "The server is too busy, and nothing was done. Try again."),
    errors.HttpError: _unreadable_body,
    OperationalError: lambda _: problem(503, "The database did not answer. Try again."),
    Exception: _unexpected,
}


def response_for(error: Any) -> JsonResponse:
    """Return the problem document for an exception. An unexpected one is logged."""
    kind = next(kind for kind in RESPONSES if isinstance(error, kind))
    return RESPONSES[kind](error)


def add_exception_handlers(api: NinjaAPI) -> None:
    """Replace Ninja's own error responses with problem documents."""
    for kind in RESPONSES:
        api.add_exception_handler(kind, lambda request, error: response_for(error))
