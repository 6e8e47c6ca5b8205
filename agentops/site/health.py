from django.db import DatabaseError
from django.http import HttpRequest, HttpResponse

from audit.now import now


def alive(request: HttpRequest) -> HttpResponse:
    return HttpResponse("ok\n", content_type="text/plain")


def ready(request: HttpRequest) -> HttpResponse:
    """Redis is not asked: submitting, deciding and halting all work without it."""
    try:
        now()
    except DatabaseError:
        return HttpResponse("no database\n", content_type="text/plain", status=503)
    return alive(request)
