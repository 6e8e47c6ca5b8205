"""Brings a form back, with its text, when what was posted could not be carried out.

That happens when the session has ended, and when a dialog's action is refused. The text waits in
the session, which signing in keeps, until the page that had the form is next opened. Nothing is
ever posted again by itself: the person reads the page as it is by then, and decides.
"""

from urllib.parse import urlsplit

from django.contrib import messages
from django.http import HttpRequest, HttpResponse, QueryDict
from django.shortcuts import redirect
from django.utils.http import url_has_allowed_host_and_scheme
from django.utils.translation import gettext

from audit import phrases

SESSION_KEY = "unsent_form"
RESTORED_KEY = "agentops.unsent_form"
# Anyone can post without signing in, so what a session keeps for them is bounded.
MAX_KEPT_CHARS = 200_000
NEVER_KEPT = ("csrfmiddlewaretoken", "password", "again")


def typed(request: HttpRequest) -> QueryDict:
    """Return what to fill the page's forms with: what was posted, or what has been brought back."""
    return request.POST if request.method == "POST" else QueryDict(request.META.get(RESTORED_KEY))


def page_of_form(request: HttpRequest) -> str | None:
    """Return the address of the page that a post came from, if that is one of this console's."""
    referrer = request.headers.get("Referer", "")
    if not url_has_allowed_host_and_scheme(referrer, request.get_host()):
        return None
    address = urlsplit(referrer)._replace(scheme="", netloc="").geturl()
    # Without its host, "//elsewhere.example" would name another one.
    return address if url_has_allowed_host_and_scheme(address, None) else None


def keep(request: HttpRequest, page: str, problem: str) -> None:
    """Keep the posted form for that page, with the problem to show above it."""
    fields = request.POST.copy()
    for name in NEVER_KEPT:
        fields.pop(name, None)
    text = fields.urlencode()
    if len(text) > MAX_KEPT_CHARS:
        text = ""
        problem = phrases.sentences(problem, gettext("What you typed was too long to keep."))
    request.session[SESSION_KEY] = {"path": urlsplit(page).path, "text": text, "problem": problem}


def send_back(request: HttpRequest, problem: str, otherwise: str) -> HttpResponse:
    """Return to the form's page, or else to `otherwise`, with the problem and the typed text."""
    page = page_of_form(request) or otherwise
    keep(request, page, problem)
    return redirect(page)


def restore(request: HttpRequest) -> None:
    """Take what was kept, if this request opens a page. A refresh in the background does not.

    The problem is shown on any page, so that nobody goes on believing that they have halted.
    """
    if request.method != "GET" or request.headers.get("HX-Request"):
        return
    if kept := request.session.pop(SESSION_KEY, None):
        messages.error(request, kept["problem"])
        if kept["path"] == request.path:
            request.META[RESTORED_KEY] = kept["text"]
