import json
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any

from django import template
from django.utils import timezone
from django.utils.html import format_html, format_html_join
from django.utils.safestring import SafeString

from agentops.console import invisible_characters
from agentops.console.charts import Box
from agentops.guards.limits import format_quantity
from agentops.sdk.durations import format_duration
from agentops.sdk.replies import Usage

register = template.Library()

MAX_CHARS_SHOWN = 20_000
MAX_GIST_CHARS = 120
TELLING = (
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
DEEDS = {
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
TONES = {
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


@register.filter
def plain(text: object) -> str:
    return invisible_characters.spelt_out(str(text))


@register.filter
def number(count: int) -> str:
    return f"{count:,}"


@register.filter
def pretty(value: Any) -> str:
    if isinstance(value, str) and "\n" in value:
        return plain(value)
    return plain(json.dumps(value, indent=2, ensure_ascii=False))


@register.filter
def typed(value: Any) -> str:
    """As a person would type it into a field."""
    if isinstance(value, dict) and list(value) == ["amount", "currency"]:
        return plain(f"{value['amount']} {value['currency']}")
    return plain(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))


@register.filter
def abridged(value: Any) -> str:
    text = json.dumps(value, indent=2, ensure_ascii=False)
    rest = len(text) - MAX_CHARS_SHOWN
    return plain(text[:MAX_CHARS_SHOWN]) + (
        f"\n… {rest:,} more characters in the API" if rest > 0 else ""
    )


@register.filter
def gist(body: dict[str, Any]) -> str:
    """The part of an event that tells most in one line."""
    telling = next((body[name] for name in TELLING if body.get(name)), "")
    text = telling if isinstance(telling, str) else json.dumps(telling, ensure_ascii=False)
    return plain(text[:MAX_GIST_CHARS])


@register.filter
def pairs(mapping: dict[str, Any]) -> list[tuple[str, Any]]:
    """In a template, `.items` would be the value of a key of that name."""
    return list(mapping.items())


@register.filter
def spent(usage: Usage) -> str:
    tokens = f"{usage.input_tokens:,} tokens in, {usage.output_tokens:,} out"
    if usage.unpriced and not usage.cost:
        return f"{tokens}, cost unknown"
    return f"{tokens}, {'at least ' * bool(usage.unpriced)}{usage.cost:,.4f} USD"


@register.filter
def deed(choice: str) -> str:
    return DEEDS[choice]


@register.filter
def short(id: object) -> str:
    return str(id)[:8]


@register.filter
def when(moment: datetime, precision: str = "seconds") -> SafeString:
    local = timezone.localtime(moment).replace(tzinfo=None).isoformat(" ", precision)
    utc = moment.astimezone(UTC).isoformat(timespec="milliseconds")
    return format_html('<time datetime="{0}" title="{0}">{1}</time>', utc, local)


@register.filter
def utc_time(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):%Y-%m-%d %H:%M:%S.%f}"[:-3] + " UTC"


@register.filter
def span(duration: timedelta | float) -> str:
    return format_duration(
        duration if isinstance(duration, timedelta) else timedelta(seconds=duration)
    )


@register.filter
def age(moment: datetime) -> str:
    elapsed = timezone.now() - moment
    return span(elapsed) if elapsed >= timedelta(minutes=1) else "< 1 min"


@register.filter
def left(moment: datetime) -> str:
    remaining = moment - timezone.now()
    return f"{span(remaining)} left" if remaining >= timedelta(minutes=1) else "< 1 min left"


@register.filter
def quantity(value: Decimal, currency: str | None) -> str:
    return format_quantity(value, currency or "")


@register.simple_tag
def badge(state: str, label: str = "") -> SafeString:
    tones = ((tone, icon) for tone, (icon, states) in TONES.items() if state in states)
    tone, icon = next(tones, ("neutral", "○"))
    label = label or state.replace("_", " ").capitalize()
    return format_html(
        '<span class="badge {}"><i aria-hidden="true">{}</i> {}</span>', tone, icon, label
    )


@register.filter
def bars(boxes: list[Box]) -> SafeString:
    """A template would spend ten times as long on a chart's few hundred."""
    zone = timezone.get_current_timezone()
    shape = '<rect class="{}" x="{}%" y="{}%" width="{}%" height="{}%">'
    shape += "<title>{}, from {}</title></rect>"
    rows = (
        (b.tone, b.x, b.y, b.width, b.height, b.label, f"{b.at.astimezone(zone):%Y-%m-%d %H:%M}")
        for b in boxes
    )
    return format_html_join("", shape, rows)
