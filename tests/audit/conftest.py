import json
from datetime import timedelta

from django.conf import settings
from django.db import transaction

from agentops.web import action_rows
from audit import retention, sealing, search, signing, trail
from audit.actions import index
from audit.actors import SERVER
from audit.models import Event
from audit.query import SearchForm
from audit.verification import runs
from audit.visibility import EVERYTHING
from tests.driving import set_clock


def add(count=1, *, action="thing.done", sealed=True, body=None, **options):
    with transaction.atomic():
        events = [
            trail.append(action, SERVER, body or {"n": f"n{n}"}, **options) for n in range(count)
        ]
    if sealed:
        sealing.seal()
    return events


def aged(days, count=2, **options):
    set_clock(-days * 86400)
    ids = add(count, **options)
    set_clock(0)
    return ids


def found(limit=100, **filters):
    return search.newest(SearchForm(filters).query(EVERYTHING), limit)[::-1]


def verified():
    return runs.verify(SERVER, signing.trusted_keys(), settings.AUDIT_SEALS, lambda _: None)


def listed(q="", **filters):
    """The matching actions with their words, oldest first."""
    index.catch_up()
    query = SearchForm({"q": q} | filters).query(EVERYTHING)
    return action_rows.describe(search.newest_actions(query, 100)[::-1])


def archive_older_than(days):
    return list(retention.archive(SERVER, timedelta(days=days)))


def whole_trail():
    return json.dumps(list(Event.objects.values_list("body", "search")))


def bodies(action, tool="pay"):
    found = Event.objects.filter(action=action, tool=tool).order_by("pk")
    return [event.body for event in found]
