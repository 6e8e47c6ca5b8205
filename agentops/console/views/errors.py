"""The page for a request that cannot be understood."""

from django.core.exceptions import BadRequest
from django.http import HttpRequest, HttpResponse
from django.template.loader import render_to_string


def bad_request(request: HttpRequest, exception: Exception) -> HttpResponse:
    """Show a 400 page, with the message of the BadRequest that a view has raised."""
    # Other causes, such as a wrong Host header, are Django's own and belong only in the log.
    cause = str(exception) if isinstance(exception, BadRequest) else ""
    return HttpResponse(render_to_string("400.html", {"cause": cause}), status=400)
