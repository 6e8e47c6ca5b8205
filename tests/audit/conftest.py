from django.conf import settings
from django.db import transaction

from audit import sealing, search, signing, trail
from audit.actors import SERVER
from audit.query import SearchForm
from audit.verification import runs


def add(count=1, *, action="thing.done", sealed=True, body=None, **options):
    with transaction.atomic():
        events = [
            trail.append(action, SERVER, body or {"n": f"n{n}"}, **options) for n in range(count)
        ]
    if sealed:
        sealing.seal()
    return events


def found(limit=100, **filters):
    return search.newest(SearchForm(filters).query(), limit)[::-1]


def verified():
    return runs.verify(SERVER, signing.trusted_keys(), settings.AUDIT_SEALS, lambda _: None)
