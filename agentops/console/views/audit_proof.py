"""The pages that show whether to trust the trail: a story, an event, a task's evidence."""

from uuid import UUID

from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.utils.translation import gettext, gettext_lazy

from agentops.accounts.callers import Caller, Permission
from agentops.console.audit import event_rows, stories
from agentops.console.audit.search_box import SearchBox
from agentops.console.decorators import staff_page
from audit import signing
from audit.actions import index
from audit.models import READABLE_TIMES, Event
from audit.now import now
from audit.verification import runs
from audit.verification.state import current_status


@staff_page("GET", needs=Permission.READ_TRAIL)
def action(request: HttpRequest, caller: Caller, id: int) -> HttpResponse:
    """Show who asked for an action, who decided it on what grounds, and what became of it."""
    index.catch_up()
    story, evidence = stories.of_action(id, caller.own_teams)
    return _render(request, "audit/story.html", story=story, evidence=evidence)


@staff_page("GET", needs=Permission.READ_TRAIL)
def event(request: HttpRequest, caller: Caller, id: int) -> HttpResponse:
    """Show one event with its proof."""
    index.catch_up()
    events = Event.objects.filter(caller.own_teams.condition(), at__range=READABLE_TIMES)
    found = event_rows.prove(list(events.filter(pk=id)))
    if not found:
        raise Http404(gettext("There is no such event. It may have been archived."))
    return _render(request, "audit/event.html", proven=found[0], row=found[0].row)


@staff_page("GET", needs=Permission.READ_TRAIL)
def evidence(request: HttpRequest, caller: Caller, id: UUID) -> HttpResponse:
    """Show a task's effects and events, and whether any is missing, on a page to print."""
    whole = stories.of_task(id, caller.own_teams)
    return _render(request, "audit/evidence.html", whole=whole, evidence=whole.evidence)


@staff_page(
    "POST", needs=Permission.READ_TRAIL, not_done=gettext_lazy("No verification was started.")
)
def verify(request: HttpRequest, caller: Caller) -> HttpResponse:
    """Ask the clock to verify the whole trail, and go to the page that shows its progress."""
    runs.request(caller.actor)
    tab = "events" if request.GET.get("tab") == "events" else "audit"
    return redirect(reverse(tab) + SearchBox.read(request.GET).address)


def _render(request: HttpRequest, template: str, **context: object) -> HttpResponse:
    context |= {"verification": current_status(), "key": str(signing.signer().key), "now": now()}
    return render(request, template, context)
