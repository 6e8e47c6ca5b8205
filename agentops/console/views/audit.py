"""The audit trail's pages: search, export, one event's proof, and a task's evidence."""

from dataclasses import replace
from datetime import timedelta
from typing import Any
from uuid import UUID

from django.core.exceptions import ValidationError
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import get_object_or_404, render

from agentops.accounts.callers import Caller, Permission
from agentops.console.decorators import staff_page
from agentops.console.evidence import check_events
from agentops.console.pagination import first_shown_at
from agentops.exceptions import Conflict, explain
from agentops.tasks.models import LARGE_FIELDS, Task
from agentops.web import audit_trail
from audit import sealing
from audit.models import Event, Leaf
from audit.now import now
from audit.query import Query, SearchForm
from audit.search import count_left_out, newest

MAX_NEW_COUNTED = 100
# The smallest step between two times in the database.
MICROSECOND = timedelta(microseconds=1)


@staff_page("GET", needs=Permission.READ_TRAIL)
def search(request: HttpRequest, caller: Caller) -> HttpResponse:
    """List the events that match the search, newest first."""
    form = SearchForm(request.GET)
    try:
        results = _search_results(request, form.query())
    except ValidationError as error:
        return _render_problem(request, form, error, status=422)
    return render(request, "audit/search.html", results | {"form": form})


@staff_page("GET", needs=Permission.READ_TRAIL)
def download(request: HttpRequest, caller: Caller) -> HttpResponseBase:
    """Send the events that match the search as a file."""
    form = SearchForm(request.GET)
    try:
        return audit_trail.download(request, caller, form.query(), request.GET.get("format", ""))
    except ValidationError as error:
        return _render_problem(request, form, error, status=422)
    except Conflict as error:
        return _render_problem(request, form, error, status=409)


@staff_page("GET", needs=Permission.READ_TRAIL)
def event(request: HttpRequest, caller: Caller, id: int) -> HttpResponse:
    """Show one event with its proof."""
    checked = check_events(Event.objects.filter(pk=id))
    if not checked.items:
        raise Http404("There is no such event. It may have been archived.")
    return render(request, "audit/event.html", {"evidence": checked, "item": checked.items[0]})


@staff_page("GET", needs=Permission.READ_TRAIL)
def evidence(request: HttpRequest, caller: Caller, id: UUID) -> HttpResponse:
    """Show a task's effects and events, each checked against the seal, on a page to print."""
    task = get_object_or_404(Task, pk=id)
    lifetime = SearchForm({"since": task.created_at, "until": task.pruned_at}).query()
    context = {
        "task": task,
        "evidence": check_events(Event.objects.filter(task=id)),
        "children": task.children.defer(*LARGE_FIELDS).order_by("created_at"),
        "absent": count_left_out(lifetime),
        "now": now(),
    }
    return render(request, "audit/evidence.html", context)


def _render_problem(
    request: HttpRequest, form: SearchForm, error: Exception, status: int
) -> HttpResponse:
    context = {"form": form, "problem": explain(error)}
    return render(request, "audit/search.html", context, status=status)


def _search_results(request: HttpRequest, query: Query) -> dict[str, Any]:
    """Return the context of a search. A refresh keeps its rows, and only counts newer events."""
    cursor = request.GET.get("cursor")
    shown_at = first_shown_at(request)
    newer = []
    if shown_at:
        since = max(shown_at + MICROSECOND, query.since or shown_at)
        newer = newest(replace(query, since=since), MAX_NEW_COUNTED)
    else:
        shown_at = now()
    until = min(shown_at, query.until or shown_at)
    page = audit_trail.search_page(replace(query, until=until), cursor)
    if newer and not page.items:
        # An empty list has no rows to keep still, so the new events are shown at once.
        shown_at, newer = now(), []
        page = audit_trail.search_page(query, cursor)
    leaves = Leaf.objects.filter(event_id__in=[event.pk for event in page.items])
    leaf_indexes = dict(leaves.values_list("event_id", "index"))
    return {
        "query": query,
        "page": page,
        "rows": [(event, leaf_indexes.get(event.pk)) for event in page.items],
        "shown_at": shown_at.isoformat(),
        "new_count": len(newer),
        "absent": count_left_out(query),
        "sealing": sealing.current_status(),
    }
