"""Sends a Content-Security-Policy header with every response."""

from collections.abc import Callable

from django.http import HttpRequest, HttpResponse

# Pages show text from models and tools. Should any escape its quoting, it still cannot run.
CONTENT_SECURITY_POLICY = (
    "default-src 'self'; img-src 'self' data:; object-src 'none'; base-uri 'none'; "
    "form-action 'self'; frame-ancestors 'none'"
)

Handler = Callable[[HttpRequest], HttpResponse]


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
