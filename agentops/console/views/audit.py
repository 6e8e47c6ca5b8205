from typing import Any

from django.core.exceptions import ValidationError
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from agentops.accounts.callers import Caller, Permission
from agentops.console.access import staff_page
from agentops.console.paging import page_of
from agentops.console.steady import shown_at
from audit.now import now
from audit.search import Search

MAX_NEW_COUNTED = 1000


@staff_page("GET", needs=Permission.READ_TRAIL)
def search(request: HttpRequest, caller: Caller) -> HttpResponse:
    form = Search(request.GET)
    context: dict[str, Any] = {"form": form}
    try:
        events = form.events()
    except ValidationError as error:
        context["problem"] = " ".join(error.messages)
        return render(request, "audit/search.html", context, status=422)
    moment = shown_at(request)
    if moment is None or not events.filter(at__lte=moment).exists():
        moment = now()
    context |= {
        "page": page_of(request, events.filter(at__lte=moment), "-id"),
        "shown_at": moment.isoformat(),
        "new_count": events.filter(at__gt=moment)[:MAX_NEW_COUNTED].count(),
    }
    return render(request, "audit/search.html", context)
