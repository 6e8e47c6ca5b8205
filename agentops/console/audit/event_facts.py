"""The lines in the table of an event's facts that are put together from several of its fields."""

from django.utils.html import format_html, format_html_join
from django.utils.safestring import SafeString
from django.utils.translation import gettext, gettext_lazy, pgettext, pgettext_lazy

from agentops.guards.invisible_characters import reveal
from agentops.tasks.plain_words import plain_text
from audit import phrases
from audit.actors import SERVER, SYSTEM
from audit.models import Event

# The two actors that are no user. In English they have the names that a search knows them by.
ACTORS = {
    SYSTEM.name: pgettext_lazy("event value", "system"),
    SERVER.name: pgettext_lazy("event value", "server"),
}
INTERFACES = {
    "console": gettext_lazy("through the console"),
    "api": gettext_lazy("through the api"),
    "command": gettext_lazy("through the command"),
    "engine": gettext_lazy("through the engine"),
}
VERDICTS = {
    "allow": pgettext_lazy("event value", "allow"),
    "review": pgettext_lazy("event value", "review"),
    "deny": pgettext_lazy("event value", "deny"),
}


def actor(event: Event) -> str:
    return str(ACTORS.get(event.actor, event.actor))


def origin(event: Event) -> str:
    """Say how its actor came in, for whom, and who had approved."""
    parts = [str(INTERFACES.get(event.via, event.via))]
    if token := event.text("token_id"):
        parts.append(gettext("with token {id}").format(id=token))
    if person := event.text("on_behalf_of"):
        parts.append(gettext("on behalf of {name}").format(name=person))
    text = _comma().join(parts)
    if approvers := phrases.listed(event.texts("approved_by")):
        return phrases.clauses([text, gettext("approved by {names}").format(names=approvers)])
    return text


def what(event: Event) -> SafeString:
    """Name the event, with its step, its tool and its amount."""
    names = {"event": event.action, "type": event.text("type"), "tool": event.tool}
    codes = {key: format_html("<code>{}</code>", reveal(name)) for key, name in names.items()}
    if event.text("step") and event.tool:
        template = gettext("{event}, step {step} ({type}) of {tool}")
    elif event.tool:
        template = gettext("{event} of {tool}")
    else:
        template = "{event}"
    parts = [format_html(template, step=event.text("step"), **codes), _amount(event)]
    return format_html_join(_comma(), "{}", ((part,) for part in parts if part))


def verdict(event: Event) -> str:
    """Say what the policy made of its call."""
    return str(VERDICTS.get(event.text("gate"), event.text("gate")))


def _amount(event: Event) -> str:
    return reveal(plain_text(amount)) if (amount := event.body.get("amount")) else ""


def _comma() -> str:
    return pgettext("between phrases", ", ")
