"""The filters and tags that every template can use, without `{% load %}`."""

import json
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any

from django import template
from django.utils import timezone
from django.utils.html import format_html, format_html_join
from django.utils.safestring import SafeString

from agentops.console import argument_fields, invisible_characters
from agentops.console.charts import Bar
from agentops.guards.limits import format_quantity
from agentops.sdk.durations import format_duration
from agentops.sdk.replies import Usage
from agentops.sdk.values import Json

register = template.Library()

MAX_JSON_CHARS = 20_000
MAX_SUMMARY_CHARS = 120
# An event is summed up by the first of these fields that it has.
SUMMARY_FIELDS = (
    "comment",
    "reason",
    "error",
    "summary",
    "input",
    "waiting_for",
    "workflow",
    "user",
    "archive",
    "format",
)
DECISIONS_IN_PAST_TENSE = {
    "approve": "approved it",
    "reject": "rejected it",
    "happened": "said that it happened",
    "did_not_happen": "said that it did not happen",
    "retry": "had it tried again",
    "supply": "supplied the outcome",
    "roll_back": "chose to roll back",
    "fail": "let the task fail",
    "answer": "answered",
    "edit": "edited it",
    "send_back": "sent it back",
    "recall": "recalled it",
}
# For each colour of badge: its icon, and the states that get it.
BADGE_STYLES = {
    "active": ("▶", {"planning", "executing", "running", "current"}),
    "attention": (
        "◆",
        {
            "approval",
            "outcome",
            "person",
            "pause",
            "code",
            "pending",
            "unknown",
            "in_doubt",
            "degraded",
            "review",
        },
    ),
    "recovering": (
        "↻",
        {
            "error",
            "rolling_back",
            "timer",
            "retry",
            "retrying",
            "half_open",
            "throttled",
            "limit",
            "wait",
        },
    ),
    "ok": (
        "✓",
        {
            "completed",
            "done",
            "succeeded",
            "approved",
            "answered",
            "closed",
            "sent",
            "allow",
            "verified",
        },
    ),
    "danger": (
        "✕",
        {"failed", "rejected", "kill_switch", "halted", "open", "breaker", "overdue", "deny"},
    ),
}


# Text and values


@register.filter
def visible(text: object) -> str:
    """Spell out invisible characters. Use this on all text from users, models and tools."""
    return invisible_characters.reveal(str(text))


@register.filter
def pretty_json(value: Json) -> str:
    """Show a whole value as indented JSON. A text of several lines is shown as it is."""
    if isinstance(value, str) and "\n" in value:
        return visible(value)
    return visible(json.dumps(value, indent=2, ensure_ascii=False))


@register.filter
def truncated_json(value: Json) -> str:
    """Show a value as indented JSON. If it is long, show its start and say how much is left."""
    text = json.dumps(value, indent=2, ensure_ascii=False)
    shown = visible(text[:MAX_JSON_CHARS])
    left_out = len(text) - MAX_JSON_CHARS
    return f"{shown}\n… {left_out:,} more characters in the API" if left_out > 0 else shown


@register.filter
def as_typed(value: Json) -> str:
    """Show a value as a person would type it into a field."""
    return argument_fields.as_typed(value)


@register.filter
def event_summary(body: dict[str, Json]) -> str:
    """Show the most informative field of an event's body, in one line."""
    value = next((body[name] for name in SUMMARY_FIELDS if body.get(name)), "")
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return visible(text[:MAX_SUMMARY_CHARS])


@register.filter
def dict_items(mapping: dict[str, Any]) -> list[tuple[str, Any]]:
    """List a dict's items. In a template, `.items` would find a key of that name first."""
    return list(mapping.items())


@register.filter
def past_tense(choice: str) -> str:
    """Say what a checker did, such as "approved it"."""
    return DECISIONS_IN_PAST_TENSE[choice]


@register.filter
def short_id(id: object) -> str:
    return str(id)[:8]


# Numbers


@register.filter
def with_commas(count: int) -> str:
    return f"{count:,}"


@register.filter
def quantity(value: Decimal, currency: str | None) -> str:
    """Show what a limit counts: an amount of money, or a plain number."""
    return format_quantity(value, currency or "")


@register.filter
def tokens_and_cost(usage: Usage) -> str:
    """Say how many tokens a model has used, and what they cost as far as that is known."""
    tokens = f"{usage.input_tokens:,} tokens in, {usage.output_tokens:,} out"
    if not usage.unpriced:
        return f"{tokens}, {usage.cost:,.4f} USD"
    if usage.cost:
        return f"{tokens}, at least {usage.cost:,.4f} USD"
    return f"{tokens}, cost unknown"


# Times


@register.filter
def local_time(moment: datetime, precision: str = "seconds") -> SafeString:
    """Show a time in the viewer's zone, with the UTC time as its tooltip."""
    local = timezone.localtime(moment).replace(tzinfo=None).isoformat(" ", precision)
    utc = moment.astimezone(UTC).isoformat(timespec="milliseconds")
    return format_html('<time datetime="{0}" title="{0}">{1}</time>', utc, local)


@register.filter
def utc_time(moment: datetime) -> str:
    """Show a time in UTC, to the millisecond."""
    return moment.astimezone(UTC).replace(tzinfo=None).isoformat(" ", "milliseconds") + " UTC"


@register.filter
def duration(length: timedelta | float) -> str:
    """Show a timedelta or a number of seconds in words, such as "30 min"."""
    return format_duration(length if isinstance(length, timedelta) else timedelta(seconds=length))


@register.filter
def age(moment: datetime) -> str:
    """Show how long ago a time was."""
    return _rough_duration(timezone.now() - moment)


@register.filter
def time_left(moment: datetime) -> str:
    """Show how long it is until a time."""
    return f"{_rough_duration(moment - timezone.now())} left"


def _rough_duration(length: timedelta) -> str:
    return format_duration(length) if length >= timedelta(minutes=1) else "< 1 min"


# Badges and charts


@register.simple_tag
def badge(state: str, label: str = "") -> SafeString:
    """Draw a state with its colour and icon. Without a label, it shows the state's name."""
    colour, icon = _badge_style(state)
    label = label or state.replace("_", " ").capitalize()
    return format_html(
        '<span class="badge {}"><i aria-hidden="true">{}</i> {}</span>', colour, icon, label
    )


def _badge_style(state: str) -> tuple[str, str]:
    for colour, (icon, states) in BADGE_STYLES.items():
        if state in states:
            return colour, icon
    return "neutral", "○"


@register.filter
def svg_bars(bars: list[Bar]) -> SafeString:
    """Draw the bars of a chart. A template's loop would take ten times as long over hundreds."""
    zone = timezone.get_current_timezone()
    rectangle = (
        '<rect class="{}" x="{}%" y="{}%" width="{}%" height="{}%">'
        "<title>{}, from {}</title></rect>"
    )
    rows = []
    for bar in bars:
        start = f"{bar.period_start.astimezone(zone):%Y-%m-%d %H:%M}"
        rows.append((bar.colour, bar.x, bar.y, bar.width, bar.height, bar.label, start))
    return format_html_join("", rectangle, rows)
