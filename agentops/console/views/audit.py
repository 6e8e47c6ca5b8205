from dataclasses import replace
from datetime import timedelta
from typing import Any
from uuid import UUID

from django.core.exceptions import ValidationError
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import get_object_or_404, render

from agentops.accounts.callers import Caller, Permission
from agentops.console import evidence as gathering
from agentops.console.decorators import staff_page
from agentops.console.pagination import shown_at
from agentops.exceptions import Conflict, explain
from agentops.tasks.models import LARGE_FIELDS, Task
from agentops.web import audit_trail
from audit import sealing
from audit.models import Event, Leaf
from audit.now import now
from audit.query import Query, SearchForm
from audit.search import count_left_out, newest

MAX_NEW_COUNTED = 100
TICK = timedelta(microseconds=1)


@staff_page("GET", needs=Permission.READ_TRAIL)
def search(request: HttpRequest, caller: Caller) -> HttpResponse:
    form = SearchForm(request.GET)
    try:
        context = _results(request, form.query())
    except ValidationError as error:
        context = {"problem": explain(error)}
    status = 422 if "problem" in context else 200
    return render(request, "audit/search.html", context | {"form": form}, status=status)


@staff_page("GET", needs=Permission.READ_TRAIL)
def download(request: HttpRequest, caller: Caller) -> HttpResponseBase:
    form = SearchForm(request.GET)
    try:
        return audit_trail.download(request, caller, form.query(), request.GET.get("format", ""))
    except ValidationError as error:
        problem, status = explain(error), 422
    except Conflict as error:
        problem, status = str(error), 409
    return render(request, "audit/search.html", {"form": form, "problem": problem}, status=status)


@staff_page("GET", needs=Permission.READ_TRAIL)
def event(request: HttpRequest, caller: Caller, id: int) -> HttpResponse:
    found = gathering.gather(Event.objects.filter(pk=id))
    if not found.items:
        raise Http404("There is no such event. It may have been archived.")
    return render(request, "audit/event.html", {"evidence": found, "item": found.items[0]})


@staff_page("GET", needs=Permission.READ_TRAIL)
def evidence(request: HttpRequest, caller: Caller, id: UUID) -> HttpResponse:
    task = get_object_or_404(Task, pk=id)
    during = SearchForm({"since": task.created_at, "until": task.pruned_at}).query()
    context = {
        "task": task,
        "evidence": gathering.gather(Event.objects.filter(task=id)),
        "children": task.children.defer(*LARGE_FIELDS).order_by("created_at"),
        "absent": count_left_out(during),
        "now": now(),
    }
    return render(request, "audit/evidence.html", context)


def _results(request: HttpRequest, query: Query) -> dict[str, Any]:
    """A refresh keeps the rows that were shown, and counts the newer ones."""
    moment, newer = shown_at(request), []
    if moment:
        since = max(moment + TICK, query.since or moment)
        newer = newest(replace(query, since=since), MAX_NEW_COUNTED)
    moment = moment or now()
    until = min(moment, query.until or moment)
    page = audit_trail.search_page(replace(query, until=until), request.GET.get("cursor"))
    if newer and not page.items:
        moment, newer, page = now(), [], audit_trail.search_page(query, request.GET.get("cursor"))
    leaves = Leaf.objects.filter(event_id__in=[each.pk for each in page.items])
    indexes = dict(leaves.values_list("event_id", "index"))
    return {
        "query": query,
        "page": page,
        "rows": [(each, indexes.get(each.pk)) for each in page.items],
        "shown_at": moment.isoformat(),
        "new_count": len(newer),
        "absent": count_left_out(query),
        "sealing": sealing.current_status(),
    }
