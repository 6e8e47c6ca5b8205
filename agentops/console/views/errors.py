"""The error pages. For staff they have the whole frame, so the Halt button is always at hand."""

import sys
from contextlib import suppress

from django.conf import settings
from django.core.exceptions import BadRequest, TooManyFilesSent
from django.db import Error as DatabaseError
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.template.loader import render_to_string
from django.utils.translation import gettext

from agentops.console import unsent_forms
from audit import phrases


def bad_request(request: HttpRequest, exception: Exception) -> HttpResponse:
    """Show a 400 page, with the message of the BadRequest that a view has raised."""
    if isinstance(exception, BadRequest):
        return render(request, "400.html", {"cause": str(exception)}, status=400)
    if isinstance(exception, TooManyFilesSent):
        cause = gettext("No task was started. A form may have up to {count} files.")
        context = {"cause": cause.format(count=settings.DATA_UPLOAD_MAX_NUMBER_FILES)}
        return HttpResponse(render_to_string("400.html", context), status=400)
    # Other causes, such as a wrong Host header, are Django's own and belong only in the log.
    # The frame would meet the same fault again.
    return HttpResponse(render_to_string("400.html"), status=400)


def server_error(request: HttpRequest) -> HttpResponse:
    """Show a 500 page. The frame needs the database, so it is left out if that is what failed."""
    if not isinstance(sys.exception(), DatabaseError):
        with suppress(DatabaseError):
            return render(request, "500.html", status=500)
    return HttpResponse(render_to_string("500.html"), status=500)


def stale_form(request: HttpRequest, reason: str = "") -> HttpResponse:
    """Answer a post whose CSRF token is wrong, as it is after a new sign-in in another tab."""
    view = request.resolver_match.func if request.resolver_match else None
    not_done = getattr(view, "not_done", None)
    if not_done and (page := unsent_forms.page_of_form(request)):
        cause = gettext("The page was from an earlier sign-in, so send the form again.")
        return unsent_forms.send_back(request, phrases.sentences(not_done, cause), page)
    cause = gettext(
        "Nothing was done, because the form was out of date. Go back, reload it and try again."
    )
    return render(request, "403.html", {"exception": cause}, status=403)
