"""One sentence for each event of the trail, for someone who has not read the code.

It is in the active language. An event of any earlier version, or a damaged one, still gets one.
"""

import re
from collections.abc import Callable, Iterator

from django.utils.translation import gettext, pgettext

from agentops.accounts.models import Role, role_name
from agentops.tasks.plain_words import plain_name, plain_summary
from agentops.web import event_templates as templates
from audit import phrases
from audit.actions.folding import summary_of
from audit.actions.linking import is_undo
from audit.actors import SERVER, SYSTEM
from audit.messages import translated
from audit.models import Event

MAX_VALUE_CHARS = 200
CALL_AT_THE_END = re.compile(r"[:：] ?\{call\}$")


def sentence(event: Event, call: str | None = None) -> str:
    """Return the event's sentence, with no full stop.

    `call` takes the place of the event's own words for its call. If it is empty, they are left out.
    """
    template = _template(event)
    if call == "":
        template = CALL_AT_THE_END.sub("", template)
    text = template.format_map(_Values(event, call)).removesuffix(".").removesuffix("。")
    # A person's name keeps its case.
    return text.capitalize()[0] + text[1:] if text.startswith("the other system") else text


def past_tense(choice: str, is_about_an_undoing: bool) -> str:
    """Say what a checker did, such as "approved it"."""
    special = templates.DECISIONS_ON_AN_UNDOING if is_about_an_undoing else {}
    return str((templates.DECISIONS | special).get(choice) or pgettext("decided", "decided it"))


def actor_name(name: str) -> str:
    """Return the name of a person, or what a reader knows the engine or the server as."""
    if name == SERVER.name:
        return gettext("A command on the server")
    return "AgentOps" if name == SYSTEM.name else name


def known_names() -> list[str]:
    """Return the name of every kind of event."""
    return sorted({*templates.SENTENCES, *WORKED_OUT})


def _template(event: Event) -> str:
    if is_undo(event) and event.action in templates.ABOUT_AN_UNDOING:
        return str(templates.ABOUT_AN_UNDOING[event.action])
    if event.text("effect") == "read" and event.action in templates.ABOUT_A_READ:
        return str(templates.ABOUT_A_READ[event.action])
    if event.action in WORKED_OUT:
        return WORKED_OUT[event.action](event)
    return str(templates.SENTENCES.get(event.action) or _about_an_unknown_event())


def _about_an_unknown_event() -> str:
    return gettext("{who}: {name_in_words}")


class _Values(dict[str, str]):
    """What the names in a template stand for."""

    def __init__(self, event: Event, call: str | None) -> None:
        self.event, self.call = event, call

    def __missing__(self, name: str) -> str:
        event = self.event
        match name:
            case "who" if absent := event.text("deputy_for"):
                as_deputy = gettext("{deputy}, as the deputy of {absent},")
                return as_deputy.format(deputy=actor_name(event.actor), absent=absent)
            case "who":
                return actor_name(event.actor)
            case "call":
                return self.call or _call(event)
            case "decided":
                return past_tense(event.text("decision"), is_undo(event))
            case "name_in_words":
                return plain_name(event.action).lower()
            case "title":
                return event.text("title") or plain_name(event.text("workflow"))
            case "settled_by":
                by = event.text("settled_by")
                return gettext("the other system") if by in ("verify", "") else by
            case "continues" | "continued_as" if event.text(name):
                return event.text(name)[:8]
            case "cause_of_wait":
                cause = templates.WAITS.get(event.text("waiting_for"))
                return str(cause or pgettext("waited for", "something"))
            case "cause_of_refusal":
                cause = templates.REFUSED_BY.get(event.text("by"))
                return str(cause or gettext("it was not allowed"))
            case "roles":
                roles = phrases.listed(map(_role, event.texts("roles")))
                return roles or pgettext("no roles", "none")
            case "changes":
                return phrases.clauses(_changes_to_user(event)) or gettext("nothing differs")
        return translated(event.message(name))[:MAX_VALUE_CHARS] or gettext("(not recorded)")


def _call(event: Event) -> str:
    agent, _, kind = event.tool.rpartition(".")
    given = event.mapping("input")
    if agent and kind == "model" and given.keys() == {"turn"} and not event.text("summary"):
        template = gettext("{agent} model: turn {number}")
        return template.format(agent=plain_name(agent), number=given["turn"])
    return plain_summary(summary_of(event))


def _decision(event: Event) -> str:
    if event.body.get("auto_approved"):
        return gettext("Approved with no person, because auto-approve was on: {call}")
    if event.text("kind") == "batch":
        if not (choice := event.text("decision")):
            return gettext("Its review ended, with some of its lines approved: {call}")
        needs_more = choice == "approve" and event.action == "approval.voted"
        if template := templates.DECISIONS_ON_A_BATCH.get((choice, needs_more)):
            return str(template)
    return gettext("{who} {decided}: {call}")


def _vote(event: Event) -> str:
    if event.text("kind") == "batch":
        return _decision(event)
    return gettext("{who} approved it, and more approvals were needed: {call}")


def _request(event: Event) -> str:
    return str(templates.REQUESTS.get(event.text("kind"), templates.REQUESTS["call"]))


def _step_succeeded(event: Event) -> str:
    if event.text("repeats"):
        return gettext("Not made again, because another task had made it: {call}")
    if event.text("type") == "last_good":
        return gettext("An earlier result was used in its place: {call}")
    if event.tool in templates.RUN_METHODS:
        return str(templates.RUN_METHODS[event.tool])
    if event.text("settled_by"):
        return gettext("Done, as {settled_by} confirmed: {call}")
    return gettext("Done: {call}")


def _step_failed(event: Event) -> str:
    if event.text("gate") == "deny":
        return gettext("The policy denied it: {call}")
    if event.tool in templates.RUN_METHODS:
        return gettext("The task went on without: {call}")
    return gettext("Not done: {call}")


def _submitted(event: Event) -> str:
    if event.text("continues"):
        return gettext("The task began, to continue the task {continues}: {title}")
    return gettext("{who} started the task: {title}")


def _ending(event: Event) -> str:
    return str(templates.ENDINGS.get(event.text("ending")) or gettext("The task was to end"))


def _cancel(event: Event) -> str:
    if event.body.get("rollback"):
        return gettext("{who} cancelled the task, with its effects to be undone")
    return gettext("{who} cancelled the task, with its effects left as they were")


def _breaker(event: Event) -> str:
    template = templates.BREAKERS.get((event.action, event.text("scope")))
    return str(template or _about_an_unknown_event())


def _refusal(event: Event) -> str:
    if event.text("user"):
        return gettext("A sign-in as {user} was refused: {cause_of_refusal}")
    return gettext("A sign-in as an unknown name was refused: {cause_of_refusal}")


def _changes_to_user(event: Event) -> Iterator[str]:
    before = Event(body=event.mapping("before"))
    for role in _only_in(event, before, "roles"):
        yield gettext("added the role {name}").format(name=_role(role))
    for role in _only_in(before, event, "roles"):
        yield gettext("removed the role {name}").format(name=_role(role))
    for group in _only_in(event, before, "groups"):
        yield gettext("added the group {name}").format(name=group)
    for group in _only_in(before, event, "groups"):
        yield gettext("removed the group {name}").format(name=group)
    if before.body.get("active") != event.body.get("active"):
        yield gettext("reactivated it") if event.body.get("active") else gettext("deactivated it")
    if event.body.get("new_password"):
        yield gettext("set a new password")
    if event.body.get("ended_credentials"):
        yield gettext("ended its password, tokens and sessions")
    if event.body.get("reset"):
        yield gettext("reset its second factor and its link to the provider")


def _role(code: str) -> str:
    return role_name(code) if code in Role.values else code


def _only_in(one: Event, other: Event, field: str) -> list[str]:
    return [name for name in one.texts(field) if name not in other.texts(field)]


# The events whose template depends on their body.
WORKED_OUT: dict[str, Callable[[Event], str]] = {
    "task.submitted": _submitted,
    "task.ending": _ending,
    "task.cancel_requested": _cancel,
    "step.succeeded": _step_succeeded,
    "step.failed": _step_failed,
    "approval.requested": _request,
    "approval.approved": _decision,
    "approval.voted": _vote,
    "approval.rejected": _decision,
    "approval.lines_rejected": _decision,
    "approval.answered": _decision,
    "breaker.opened": _breaker,
    "breaker.closed": _breaker,
    "user.sign_in_refused": _refusal,
}
