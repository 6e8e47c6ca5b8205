"""Searching the audit trail, as actions or as events, and exporting what was found."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime, tzinfo
from typing import Any

from django.core.exceptions import ValidationError
from django.db.models import Q
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import redirect, render
from django.urls import reverse
from django.utils import timezone
from django.utils.html import format_html
from django.utils.safestring import SafeString, mark_safe
from django.utils.translation import pgettext

from agentops.accounts.callers import Caller, Permission
from agentops.console.audit import counts, event_rows
from agentops.console.audit.search_box import SearchBox
from agentops.console.decorators import staff_page
from agentops.console.pagination import first_shown_at
from agentops.db.pagination import Cursors
from agentops.exceptions import Conflict, explain
from agentops.guards.invisible_characters import reveal
from agentops.web import action_rows, audit_trail, search_hints
from agentops.web.search_hints import Hint
from audit import phrases, sealing, search
from audit.actions import index
from audit.models import Event
from audit.now import now
from audit.query import Query
from audit.query.form import MICROSECOND
from audit.verification.state import current_status

MAX_NEW_COUNTED = 100

Context = dict[str, Any]


@dataclass(frozen=True)
class Search:
    """A valid search, and the moment at which its list was first drawn."""

    box: SearchBox
    query: Query
    cursor: str | None
    shown_at: datetime
    # A refresh keeps its rows, and only counts newer ones.
    is_refresh: bool

    @property
    def newer(self) -> Query:
        since = self.shown_at + MICROSECOND
        return replace(self.query, since=max(since, self.query.since or since))


@staff_page("GET", needs=Permission.READ_TRAIL)
def actions(request: HttpRequest, caller: Caller) -> HttpResponse:
    """List the actions that match the search, newest first, with their counts."""
    # This address used to list events, so a link to a later page of those is sent on.
    with suppress(ValidationError):
        Cursors(Event, "-at").read(request.GET.get("cursor", ""))
        return redirect(reverse("events", query=request.GET))
    return _render_results(request, caller, "audit/actions.html", _actions_context)


@staff_page("GET", needs=Permission.READ_TRAIL)
def events(request: HttpRequest, caller: Caller) -> HttpResponse:
    """List the events that match the search, newest first."""
    return _render_results(request, caller, "audit/events.html", _events_context)


@staff_page("GET", needs=Permission.READ_TRAIL)
def download(request: HttpRequest, caller: Caller) -> HttpResponseBase:
    """Send what matches the search as a file. With `shown_at`, that is just what the page had."""
    box, shown_at = SearchBox.read(request.GET), first_shown_at(request)
    try:
        query, format = _query(caller, box), request.GET.get("format", "")
        # A task's export has to have all of its events, or it could not prove that.
        if shown_at and not query.only_task:
            as_of = _actions_as_of if format == action_rows.FORMAT else _events_as_of
            query = replace(as_of(query, shown_at), given=query.given | {"as_of": str(shown_at)})
        return audit_trail.download(request, caller, query, format)
    except ValidationError as error:
        return _render_problem(request, "audit/actions.html", box, error, status=422)
    except Conflict as error:
        return _render_problem(request, "audit/actions.html", box, error, status=409)


def _query(caller: Caller, box: SearchBox) -> Query:
    query = box.query(caller.narrowed(caller.own_teams))
    # A link to one task has to work, whichever team the switcher is set to.
    return box.query(caller.own_teams) if query.only_task else query


def _render_results(
    request: HttpRequest, caller: Caller, template: str, results: Callable[[Search], Context]
) -> HttpResponse:
    box, shown_at = SearchBox.read(request.GET), first_shown_at(request)
    own_zone = timezone.get_current_timezone()
    try:
        query = _query(caller, box)
        with timezone.override(box.zone):
            asked = Search(box, query, request.GET.get("cursor"), shown_at or now(), bool(shown_at))
            context = results(asked)
            if context["new_count"] and not context["rows"]:
                # An empty list has no rows to keep still, so the new ones are shown at once.
                asked = replace(asked, shown_at=now(), is_refresh=False)
                context = results(asked)
            context |= _common_context(asked, own_zone, has_rows=bool(context["rows"]))
            return render(request, template, context)
    except ValidationError as error:
        return _render_problem(request, template, box, error, status=422)


def _render_problem(
    request: HttpRequest, template: str, box: SearchBox, error: Exception, status: int
) -> HttpResponse:
    context = {"box": box, "problem": explain(error), "verification": current_status()}
    return render(request, template, context, status=status)


def _common_context(asked: Search, own_zone: tzinfo, has_rows: bool) -> Context:
    box = asked.box
    hints = [] if has_rows else search_hints.for_query(asked.query)
    return {
        "box": box,
        "query": asked.query,
        "searched_teams": phrases.listed(sorted(asked.query.teams.names or ())),
        "presets": box.presets(),
        "in_own_zone": SearchBox(box.text, own_zone) if str(box.zone) != str(own_zone) else None,
        "shown_at": asked.shown_at.isoformat(),
        "absent": search.count_left_out(asked.query),
        "verification": current_status(),
        "hints": [(hint, _suggestions(box, hint)) for hint in hints],
    }


def _suggestions(box: SearchBox, hint: Hint) -> SafeString:
    """Return a link for each value that may have been meant, with "or" between them."""
    link = '<a href="{}"><code>{}:{}</code></a>'
    links = (
        format_html(link, box.link(**{hint.name: value}), hint.name, reveal(value))
        for value in hint.nearest
    )
    return mark_safe(pgettext("between suggestions", " or ").join(links))


def _actions_context(asked: Search) -> Context:
    lacking, query = index.catch_up(), asked.query
    shown = _actions_as_of(query, asked.shown_at)
    newer = replace(asked.newer, action_match=query.action_match & Q(began_at__gt=asked.shown_at))
    page = audit_trail.actions_page(shown, asked.cursor)
    return {
        "page": page,
        "rows": action_rows.describe(page.items),
        "counts": counts.count(asked.box, shown) if page.items else None,
        "new_count": asked.is_refresh and len(search.newest_actions(newer, MAX_NEW_COUNTED)),
        "backlog": lacking and action_rows.describe_backlog(lacking),
        "events_match": not page.items and bool(search.newest(query, 1)),
    }


def _events_context(asked: Search) -> Context:
    index.catch_up()
    page = audit_trail.search_page(_events_as_of(asked.query, asked.shown_at), asked.cursor)
    return {
        "page": page,
        "rows": event_rows.for_events(page.items),
        "new_count": asked.is_refresh and len(search.newest(asked.newer, MAX_NEW_COUNTED)),
        "sealing": sealing.current_status(),
    }


def _actions_as_of(query: Query, moment: datetime) -> Query:
    # An action's time moves when it has its effect. It stays in the list that it was in.
    return replace(query, action_match=query.action_match & Q(began_at__lte=moment))


def _events_as_of(query: Query, moment: datetime) -> Query:
    return replace(query, until=min(moment, query.until or moment))
