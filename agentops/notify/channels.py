"""Adds, finds, changes and removes the channels that notices are sent to.

Only the server's own commands add a channel, so no user can aim the server at an address.
"""

import base64
import re
import secrets
from collections.abc import Collection

from django.conf import settings
from django.core.exceptions import ValidationError
from django.db import transaction

from agentops.accounts.callers import Caller, Permission
from agentops.accounts.teams import Teams
from agentops.notify import transports
from agentops.notify.models import Channel, Topic
from agentops.sdk.errors import suggest
from audit import trail
from audit.text import folded
from audit.visibility import ALL_TEAMS, NO_TEAM, team_field

# Other ways to write a language. Traditional Chinese, such as zh-TW, is not Simplified.
LANGUAGE_SPELLINGS = {
    "en": r"en(-[a-z]{2})?|english",
    "zh-hans": r"zh(-hans)?(-cn|-sg)?|zh-hans-[a-z]{2}|chinese|(简体)?中文",
}


@transaction.atomic
def add(
    caller: Caller,
    name: str,
    url: str,
    *,
    is_webhook: bool = False,
    topics: Collection[str] = (),
    group: str = "",
    team: str = NO_TEAM,
    root_tasks_only: bool = False,
    language: str = "en",
) -> Channel:
    """Add a channel. With no topics, it gets all of them."""
    caller.require(Permission.MANAGE)
    if not re.fullmatch(r"[\w.@+-]{1,100}", name):
        raise ValidationError("A name is up to 100 letters, digits and the signs . @ + - _.")
    if Channel.objects.filter(name=name).exists():
        raise ValidationError(f"There is already a channel named {name!r}.")
    for topic in topics:
        if topic not in Topic.values:
            raise ValidationError(f"There is no topic {topic!r}. {suggest(topic, Topic.values)}")
    team, known = folded(team).strip(), caller.teams.by_name
    if team not in (NO_TEAM, ALL_TEAMS, *known):
        raise ValidationError(f"There is no team {team!r}. {suggest(team, known)}")
    channel = Channel.objects.create(
        name=name,
        url=url.strip(),
        shown=transports.validate_address(url.strip(), is_webhook),
        secret=_new_webhook_secret() if is_webhook else "",
        topics=list(topics) or Topic.values,
        group=folded(group).strip(),
        team=team,
        root_tasks_only=root_tasks_only,
        language=_language_code(language),
    )
    body: dict[str, object] = {"channel": name, "address": channel.shown, "topics": channel.topics}
    if root_tasks_only:
        body["root_tasks_only"] = True
    if channel.language != "en":
        body["language"] = channel.language
    trail.append("channel.added", caller.actor, body | team_field(owner_of(channel, caller.teams)))
    return channel


@transaction.atomic
def set_language(caller: Caller, name: str, language: str) -> Channel:
    """Change a channel's language. The notices that are waiting go out in the new one."""
    caller.require(Permission.MANAGE)
    channel = find(name)
    channel.language = _language_code(language)
    # Only this column is written, because a clock may have the channel's lease.
    to_change = Channel.objects.filter(pk=name).exclude(language=channel.language)
    if to_change.update(language=channel.language):
        body = {"channel": name, "language": channel.language}
        trail.append(
            "channel.changed", caller.actor, body | team_field(owner_of(channel, caller.teams))
        )
    return channel


@transaction.atomic
def remove(caller: Caller, name: str) -> None:
    """Delete a channel, with its notices."""
    caller.require(Permission.MANAGE)
    channel = find(name)
    body = {"channel": name} | team_field(owner_of(channel, caller.teams))
    channel.delete()
    trail.append("channel.removed", caller.actor, body)


def owner_of(channel: Channel, teams: Teams) -> str:
    """Return the team that may know of a channel. One that hears several is the overseers'."""
    return channel.hears(teams).only_team if teams else NO_TEAM


def unheard_teams(teams: Teams) -> list[str]:
    """Return the teams that no channel is told of, if there is any channel at all."""
    heard = [channel.hears(teams) for channel in Channel.objects.all()]
    return [name for name in teams.by_name if heard and not any(name in each for each in heard)]


def find(name: str) -> Channel:
    """Return the channel with this name, or raise ValidationError."""
    if channel := Channel.objects.filter(name=name).first():
        return channel
    hint = suggest(name, Channel.objects.values_list("name", flat=True))
    raise ValidationError(f"There is no channel {name!r}. {hint}")


def _language_code(given: str) -> str:
    # A locale's name, such as zh_CN.UTF-8, is taken too.
    spelling = folded(given).strip().partition(".")[0].replace("_", "-")
    for code, pattern in LANGUAGE_SPELLINGS.items():
        if re.fullmatch(pattern, spelling):
            return code
    known = ", ".join(f"{code} ({name})" for code, name in settings.LANGUAGES)
    raise ValidationError(f"There is no language {given[:50]!r}. Expected one of: {known}.")


def _new_webhook_secret() -> str:
    return f"whsec_{base64.b64encode(secrets.token_bytes(24)).decode()}"
