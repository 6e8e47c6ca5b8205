"""Shows or downloads a file. `file_display` writes the addresses."""

from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import render
from django.utils.translation import gettext

from agentops.accounts.callers import Caller
from agentops.console.decorators import staff_page
from agentops.exceptions import NotFound
from agentops.tasks.files import access, downloads


@staff_page("GET")
def file(request: HttpRequest, caller: Caller, sha256: str, name: str) -> HttpResponseBase:
    """Send the file. It is shown if `type` is one that pages show, and is true of its content."""
    media_type, is_framed = request.GET.get("type", ""), "framed" in request.GET
    try:
        content = access.find(caller, sha256)
    except NotFound as error:
        if is_framed:
            return _notice_for_frame(str(error), status=404)
        return render(request, "files/missing.html", {"cause": str(error)}, status=404)
    if is_framed and not downloads.can_show(content, media_type):
        # A frame that got a download would save it without anyone having asked.
        notice = gettext("This file is not what its type says, so it is not shown.")
        return _notice_for_frame(notice, status=415)
    return downloads.respond(request, content, name, media_type)


def _notice_for_frame(text: str, status: int) -> HttpResponse:
    """Return plain text, because the console's own pages cannot be put in a frame."""
    return HttpResponse(text, "text/plain; charset=utf-8", status, headers=downloads.SAFE_HEADERS)
