from collections.abc import Callable

from django.http import HttpRequest, HttpResponse

# Pages show text from models and tools. Should any escape its quoting, it still cannot run.
POLICY = (
    "default-src 'self'; img-src 'self' data:; object-src 'none'; base-uri 'none'; "
    "form-action 'self'; frame-ancestors 'none'"
)

Handler = Callable[[HttpRequest], HttpResponse]


def content_security_policy(get_response: Handler) -> Handler:
    """It is sync and comes last, so Django runs all the middleware in one hop to a thread."""

    def respond(request: HttpRequest) -> HttpResponse:
        response = get_response(request)
        response["Content-Security-Policy"] = POLICY
        return response

    return respond
