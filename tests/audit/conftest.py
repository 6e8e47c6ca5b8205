from django.conf import settings
from django.db import transaction

from audit import outside, sealing, search, trail, verifying
from audit.actors import SERVER
from audit.query import Search


def add(count=1, *, action="thing.done", sealed=True, body=None, **options):
    with transaction.atomic():
        events = [
            trail.append(action, SERVER, body or {"n": f"n{n}"}, **options) for n in range(count)
        ]
    if sealed:
        sealing.seal()
    return events


def found(limit=100, **filters):
    return search.newest(Search(filters).query(), limit)[::-1]


def verified():
    return verifying.verify(SERVER, outside.trusted_keys(), settings.AUDIT_SEALS, lambda _: None)
