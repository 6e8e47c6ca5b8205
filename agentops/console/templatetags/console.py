"""The filters for text, values, numbers and times. Every template has them without `{% load %}`."""

import json
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any

from django import template
from django.utils import timezone
from django.utils.html import format_html, format_html_join
from django.utils.safestring import SafeString
from django.utils.translation import gettext, pgettext

from agentops.accounts import models as accounts
from agentops.console import rows, value_display
from agentops.console.charts import Bar
from agentops.guards import invisible_characters
from agentops.guards import models as guards
from agentops.guards.limits import format_quantity
from agentops.sdk import registry
from agentops.sdk.replies import Usage
from agentops.sdk.values import Json, as_text
from agentops.tasks import call_states, plain_words
from agentops.tasks.call_states import CallDescription
from agentops.tasks.models import Step, Task
from agentops.web import event_sentences
from approvals.models import Approval, Decision
from audit import messages, phrases
from audit.actions.folding import summary_of
from audit.models import Event

register = template.Library()

RECENT = timedelta(days=1)
ONE_MINUTE = timedelta(minutes=1)
MAX_JSON_CHARS = 20_000


# Text and values


@register.filter
def visible(text: object) -> str:
    """Spell out invisible characters. Use this on all text from users, models and tools."""
    return invisible_characters.reveal(str(text))


@register.filter
def translated(text: object) -> str:
    """Show one of our stored sentences in the page's language, and any other text as it is."""
    # `str` would make plain English of a message.
    return visible(messages.translated(text if isinstance(text, str) else str(text)))


@register.filter
def listed(items: Iterable[object]) -> str:
    """Join names, with the comma of the page's language."""
    return visible(phrases.listed(items))


@register.filter
def either(items: Iterable[object]) -> str:
    """Join alternatives, as in "5 USD or 4 EUR"."""
    return visible(phrases.either(items))


@register.filter
def role_names(roles: Iterable[str]) -> str:
    return phrases.listed(map(accounts.role_name, roles))


@register.filter
def role_name(role: str) -> str:
    return accounts.role_name(role)


@register.filter
def scope_name(scope: str) -> str:
    return guards.scope_name(scope)


@register.filter
def exact_json(value: Json) -> str:
    """Show a whole value as indented JSON."""
    return visible(json.dumps(value, indent=2, ensure_ascii=False))


@register.filter
def truncated_json(value: Json) -> str:
    """Show a value as indented JSON. If it is long, show its start and say how much is left."""
    text = json.dumps(value, indent=2, ensure_ascii=False)
    shown = visible(text[:MAX_JSON_CHARS])
    left_out = len(text) - MAX_JSON_CHARS
    if left_out <= 0:
        return shown
    rest = gettext("… {count} more characters in the API").format(count=f"{left_out:,}")
    return f"{shown}\n{rest}"


@register.filter
def by_type(value: Json, name: str = "") -> SafeString:
    """Show a value for a reader who does not read JSON. `name` is that of its argument."""
    return value_display.as_html(value, name)


@register.filter
def step_input(step: Step) -> SafeString:
    """Show a step's input. The arguments of a method of `Run` have names that we can translate."""
    if step.tool.startswith("run."):
        named = {value_display.own_label(name): value for name, value in step.input.items()}
        return value_display.as_html(named)
    return value_display.as_html(step.input)


@register.filter
def one_line(value: Json) -> str:
    """Show a value as one line of plain text."""
    return visible(plain_words.plain_text(value))


@register.filter
def exact_line(value: Json) -> str:
    """Show a value in one line and exactly: a text as it is, and anything else as JSON."""
    return visible(as_text(value))


@register.filter
def plain(text: str) -> str:
    """Show one of the engine's notes in plain words."""
    return visible(plain_words.plain(text))


@register.filter
def plain_error(error: str) -> str:
    return visible(plain_words.plain_error(error))


@register.filter
def plain_summary(summary: str) -> str:
    return visible(plain_words.plain_summary(summary))


@register.filter
def plain_name(name: str) -> str:
    return visible(plain_words.plain_name(name))


@register.filter
def plain_limit(size: str) -> str:
    return visible(plain_words.plain_limit(size))


@register.filter
def task_title(task: Task) -> str:
    return visible(rows.task_title(task))


@register.filter
def request_title(approval: Approval) -> str:
    return visible(rows.request_title(approval))


@register.filter
def first_paragraph(docstring: str) -> str:
    """Show the start of a docstring, without its sections such as "Args:"."""
    return messages.translated(docstring).partition("\n\n")[0]


@register.filter
def result_label(call: CallDescription) -> str:
    """Say what the call's tool calls its result, such as "Receipt"."""
    tool = registry.tools.get(call.tool)
    return value_display.result_label(tool.signature if tool else None)


@register.filter
def totals(calls: list[CallDescription]) -> list[call_states.Total]:
    return call_states.totals(calls)


@register.filter
def call_of(event: Event) -> str:
    """Say what an event's call does."""
    return plain_summary(summary_of(event))


@register.filter
def dict_items(mapping: dict[str, Any]) -> list[tuple[str, Any]]:
    """List a dict's items. In a template, `.items` would find a key of that name first."""
    return list(mapping.items())


@register.filter
def past_tense(decision: Decision) -> str:
    """Say what a checker did, such as "approved it"."""
    is_undo = bool(decision.approval.subject.get("is_undo"))
    return event_sentences.past_tense(decision.choice, is_undo)


@register.filter
def actor_name(name: str) -> str:
    return visible(event_sentences.actor_name(name))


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
    return gettext("{input} tokens in, {output} out, {cost}").format(
        input=f"{usage.input_tokens:,}",
        output=f"{usage.output_tokens:,}",
        cost=gettext("cost unknown") if usage.known_cost is None else cost(usage),
    )


@register.filter
def cost(usage: Usage) -> str:
    """Say what a model's replies cost. If some have no price, that is only a lower bound."""
    if usage.known_cost is None:
        return pgettext("a cost", "unknown")
    amount = f"{usage.cost:,.4f} USD"
    return gettext("at least {amount}").format(amount=amount) if usage.unpriced else amount


# Times


@register.filter
def local_time(moment: datetime, precision: str = "seconds") -> SafeString:
    """Show a time in the viewer's zone, with the UTC time as its tooltip."""
    local = phrases.moment(moment, with_seconds=precision != "minutes")
    if precision == "milliseconds":
        local += f".{moment.microsecond // 1000:03}"
    utc = moment.astimezone(UTC).isoformat(timespec="milliseconds")
    return format_html('<time datetime="{0}" title="{0}">{1}</time>', utc, local)


@register.filter
def utc_time(moment: datetime) -> str:
    """Show a time in UTC, to the millisecond."""
    return moment.astimezone(UTC).replace(tzinfo=None).isoformat(" ", "milliseconds") + " UTC"


@register.filter
def duration(length: timedelta | float) -> str:
    """Show a timedelta or a number of seconds in words, such as "30 min"."""
    return phrases.duration(length if isinstance(length, timedelta) else timedelta(seconds=length))


@register.filter
def ago(moment: datetime) -> SafeString:
    """Show a recent time as "3 min ago" and an older one as its date. Hovering gives it exactly."""
    length = timezone.now() - moment
    if length >= RECENT:
        return _time(moment, phrases.moment(moment))
    return seconds_ago(moment) if length >= ONE_MINUTE else _time(moment, gettext("just now"))


@register.filter
def seconds_ago(moment: datetime) -> SafeString:
    """Show a time as "4 s ago", where the first minute matters too."""
    length = phrases.whole_duration(timezone.now() - moment)
    return _time(moment, gettext("{duration} ago").format(duration=length))


@register.filter
def from_now(moment: datetime) -> SafeString:
    """Show a time to come as "in 3 min", with the exact time at hand."""
    length = moment - timezone.now()
    if length < ONE_MINUTE:
        return _time(moment, gettext("within a minute"))
    return _time(moment, gettext("in {duration}").format(duration=phrases.whole_duration(length)))


def _time(moment: datetime, text: str) -> SafeString:
    exact = f"{phrases.moment(moment, with_seconds=True)} {timezone.get_current_timezone_name()}"
    utc = moment.astimezone(UTC).isoformat(timespec="milliseconds")
    return format_html('<time datetime="{}" title="{}">{}</time>', utc, exact, text)


# Charts


@register.filter
def svg_bars(bars: list[Bar]) -> SafeString:
    """Draw the bars of a chart. A template's loop would take ten times as long over hundreds."""
    rectangle = '<rect class="{}" x="{}%" y="{}%" width="{}%" height="{}%"><title>{}</title></rect>'
    tooltip = gettext("{value}, from {start}")
    starts = {start: phrases.moment(start) for start in {bar.period_start for bar in bars}}
    rows = []
    for bar in bars:
        title = tooltip.format(value=bar.label, start=starts[bar.period_start])
        rows.append((bar.colour, bar.x, bar.y, bar.width, bar.height, title))
    return format_html_join("", rectangle, rows)
