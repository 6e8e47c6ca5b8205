"""One query language for the console, the API and the command line."""

import re
from collections import defaultdict
from datetime import UTC, datetime
from functools import reduce
from operator import or_
from typing import Any
from uuid import UUID

from django import forms
from django.core.exceptions import ValidationError
from django.db.models import Q, QuerySet

from audit.models import Event
from audit.text import folded

MAX_QUERY_CHARS = 500
MIN_ID_DIGITS = 8
FILTERS = ("actor", "tool", "task", "action")
# Phones and word processors curl quotation marks.
TERM = re.compile(rf'(?:({"|".join(FILTERS)}):\s*)?(?:["“”]([^"“”]*)["“”]?|(\S+))', re.IGNORECASE)


class Moment(forms.DateTimeField):
    # ISO 8601 alone: 03/04/2026 is a different day on either side of the Atlantic.
    input_formats = []
    default_error_messages = {"invalid": "Expected a time such as 2026-03-01T09:30:00Z."}

    def to_python(self, value: Any) -> datetime | None:
        if isinstance(value, str):
            # The + of an offset arrives as a space from a URL that was written by hand.
            value = re.sub(r"(:\d\d(?:\.\d+)?) (\d\d:?\d\d)$", r"\1+\2", value.strip())
        try:
            moment = super().to_python(value)
            return moment and moment.astimezone(UTC)
        except OverflowError:
            raise ValidationError(self.error_messages["invalid"]) from None


class Until(Moment):
    def to_python(self, value: Any) -> datetime | None:
        """A date with no time includes its whole day."""
        if isinstance(value, str) and re.fullmatch(r"\d{4}-\d\d-\d\d", value.strip()):
            value = f"{value.strip()}T23:59:59.999999"
        return super().to_python(value)


class Search(forms.Form):
    q = forms.CharField(required=False, max_length=MAX_QUERY_CHARS)
    actor = forms.CharField(required=False, max_length=MAX_QUERY_CHARS)
    tool = forms.CharField(required=False, max_length=MAX_QUERY_CHARS)
    task = forms.CharField(required=False, max_length=MAX_QUERY_CHARS)
    action = forms.CharField(required=False, max_length=MAX_QUERY_CHARS)
    since = Moment(required=False)
    until = Until(required=False)

    def events(self) -> QuerySet[Event]:
        """The matches. Every word must match; a filter given twice matches either value."""
        if not self.is_valid():
            raise ValidationError([f"{name}: {errors[0]}" for name, errors in self.errors.items()])
        given = self.cleaned_data
        events = Event.objects.defer("search")
        filters = defaultdict(list)
        for name, phrase, word in TERM.findall(given["q"]):
            if name:
                filters[name.lower()].append(phrase or word)
            else:
                events = events.filter(_text(phrase or word))
        for name, values in filters.items():
            events = events.filter(reduce(or_, (_filter(name, value) for value in values)))
        for name in FILTERS:
            if given[name]:
                events = events.filter(_filter(name, given[name]))
        if given["since"] and given["until"] and given["since"] > given["until"]:
            raise ValidationError("The range ends before it starts.")
        if given["since"]:
            events = events.filter(at__gte=given["since"])
        if given["until"]:
            events = events.filter(at__lte=given["until"])
        return events


def _text(term: str) -> Q:
    return Q(search__contains=folded(term)) | (_task(term) or Q())


def _filter(name: str, value: str) -> Q:
    if name == "task":
        if match := _task(value):
            return match
        raise ValidationError(
            f"task: expected an id, or its first {MIN_ID_DIGITS} characters; got {value!r}."
        )
    if name == "action":
        return Q(action=value.lower()) | Q(action__startswith=f"{value.lower()}.")
    return Q(actor=folded(value)) if name == "actor" else Q(tool__iexact=value)


def _task(text: str) -> Q | None:
    digits = text.replace("-", "")
    if not re.fullmatch(rf"[0-9a-fA-F]{{{MIN_ID_DIGITS},32}}", digits):
        return None
    return Q(task__range=(UUID(digits.ljust(32, "0")), UUID(digits.ljust(32, "f"))))
