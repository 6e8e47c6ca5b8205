"""Every error as an RFC 9457 problem document."""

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

from agentops.api.scheduler import ServerBusy
from agentops.api.schemas import BodyTooLarge
from agentops.api.throttling import Throttled
from agentops.exceptions import Conflict, NotFound, explain

logger = logging.getLogger(__name__)

NO_TOKEN = (
    "Send a valid token as `Authorization: Bearer TOKEN`. One may have expired or been revoked."
)
TOO_MANY_FIELDS = f"A query may have up to {settings.DATA_UPLOAD_MAX_NUMBER_FIELDS:,} fields."
CONTENT_TYPE = "application/problem+json"
MAX_DETAIL_CHARS = 4000


def problem(status: int, detail: str) -> JsonResponse:
    # A cause may quote a name of any length. What is wrong with it comes before or after.
    if len(detail) > MAX_DETAIL_CHARS:
        detail = f"{detail[:300]}…{detail[-300:]}"
    document = {"type": "about:blank", "title": HTTPStatus(status).phrase, "status": status}
    response = JsonResponse(document | {"detail": detail}, status=status, content_type=CONTENT_TYPE)
    if status == 401:
        response["WWW-Authenticate"] = "Bearer"
    return response


def _too_fast(error: Throttled) -> JsonResponse:
    response = problem(429, str(error))
    response["Retry-After"] = error.seconds
    return response


async def send_response(send: Callable[[Any], Awaitable[None]], response: JsonResponse) -> None:
    """For a request that Django does not see."""
    response["Content-Length"] = len(response.content)
    headers = [(name.lower().encode(), value.encode()) for name, value in response.items()]
    await send({"type": "http.response.start", "status": response.status_code, "headers": headers})
    await send({"type": "http.response.body", "body": response.content})


@csrf_exempt
def no_such_route(request: HttpRequest, rest: str) -> HttpResponse:
    return problem(404, "There is no such route. /api/v1/openapi.json lists them.")


class WrongMethodMiddleware(MiddlewareMixin):
    """Ninja answers this one before any handler is asked."""

    def process_response(self, request: HttpRequest, response: HttpResponse) -> HttpResponse:
        if response.status_code != 405 or not request.path.startswith("/api/"):
            return response
        answer = problem(405, f"This route takes {response['Allow']}.")
        answer["Allow"] = response["Allow"]
        return answer


def _fields(error: errors.ValidationError) -> str:
    return " ".join(
        f"{'.'.join(str(part) for part in each['loc'] if part != 'payload')}: {each['msg']}."
        for each in error.errors[:10]
    )


def _unreadable(error: errors.HttpError) -> JsonResponse:
    if isinstance(error.__cause__, BodyTooLarge | ServerBusy):
        return response_for(error.__cause__)
    if error.__cause__:
        return problem(422, f"The body is not valid JSON: {error.__cause__}.")
    return problem(error.status_code, str(error))


def _unexpected(error: Exception) -> JsonResponse:
    logger.error("An API request failed", exc_info=error)
    return problem(500, "The server failed. Its log has the cause.")


ANSWERS: dict[type[Exception], Callable[[Any], JsonResponse]] = {
    errors.AuthenticationError: lambda _: problem(401, NO_TOKEN),
    PermissionDenied: lambda error: problem(403, str(error)),
    NotFound: lambda error: problem(404, str(error)),
    Http404: lambda error: problem(404, str(error)),
    Conflict: lambda error: problem(409, str(error)),
    ValidationError: lambda error: problem(422, explain(error)),
    errors.ValidationError: lambda error: problem(422, _fields(error)),
    TooManyFieldsSent: lambda _: problem(422, TOO_MANY_FIELDS),
    Throttled: _too_fast,
    ServerBusy: lambda _: problem(503, "The server is too busy, and nothing was done. Try again."),
    errors.HttpError: _unreadable,
    OperationalError: lambda _: problem(503, "The database did not answer. Try again."),
    Exception: _unexpected,
}


def response_for(error: Any) -> JsonResponse:
    return next(answer(error) for kind, answer in ANSWERS.items() if isinstance(error, kind))


def install(api: NinjaAPI) -> None:
    for kind in ANSWERS:
        api.add_exception_handler(kind, lambda request, error: response_for(error))
