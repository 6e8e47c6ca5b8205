"""Chooses the language of each page, and sends a Content-Security-Policy with every response."""

from collections.abc import Callable

from django.conf import settings
from django.http import HttpRequest, HttpResponse
from django.utils import translation
from django.utils.cache import patch_vary_headers

# Pages show text from models and tools. Should any escape its quoting, it still cannot run.
CONTENT_SECURITY_POLICY = (
    "default-src 'self'; img-src 'self' data:; object-src 'none'; base-uri 'none'; "
    "form-action 'self'; frame-ancestors 'none'"
)

Handler = Callable[[HttpRequest], HttpResponse]


def language_of_browser(get_response: Handler) -> Handler:
    """Use the language that the browser asks for. That needs no database, so it suits an outage."""

    def middleware(request: HttpRequest) -> HttpResponse:
        if _is_for_a_program(request):
            return get_response(request)
        with translation.override(translation.get_language_from_request(request)):
            response = get_response(request)
        patch_vary_headers(response, ["Accept-Language"])
        return response

    return middleware


def language_of_user(get_response: Handler) -> Handler:
    """Use the language that the user has chosen on their account page, if they have."""

    def middleware(request: HttpRequest) -> HttpResponse:
        if _is_for_a_program(request) or not (chosen := getattr(request.user, "language", "")):
            return get_response(request)
        with translation.override(chosen):
            return get_response(request)

    return middleware


def _is_for_a_program(request: HttpRequest) -> bool:
    return request.path_info.startswith("/api/") or request.path_info in settings.PROBE_PATHS


def content_security_policy(get_response: Handler) -> Handler:
    """Add the header, unless the response has a policy of its own, as a file has.

    This middleware is synchronous and comes last on purpose. Django then runs all the middleware
    in one thread, and does not switch threads for each of them.
    """

    def middleware(request: HttpRequest) -> HttpResponse:
        response = get_response(request)
        response.setdefault("Content-Security-Policy", CONTENT_SECURITY_POLICY)
        return response

    return middleware
