"""What a policy may say, as pydantic models. `Policy`, at the end, is the whole document.

Its parts come in this order: rules, limits, breakers, declarations of tools, and teams.
"""

import re
from datetime import timedelta
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from django.utils.translation import gettext
from pydantic import AfterValidator, Field, field_validator, model_validator
from pydantic_core import PydanticCustomError

from agentops.accounts.models import Team
from agentops.accounts.teams import Teams
from agentops.guards.coding.patterns import CommandPattern
from agentops.guards.policy import fields
from agentops.guards.policy.conditions import Condition
from agentops.guards.policy.fields import (
    ANY_CASE,
    ONE_OR_MORE,
    OR_OFF,
    Amounts,
    Argument,
    Count,
    Duration,
    Length,
    Name,
    Pattern,
    Patterns,
    from_text,
)
from agentops.sdk.money import Money
from agentops.sdk.name_patterns import matches
from agentops.sdk.summaries import MAX_SUMMARY_CHARS
from agentops.sdk.tools import Category, Effect
from agentops.sdk.yaml_reader import StrictModel
from approvals.terms import DEFAULT_TIMEOUT, Stage, Terms
from audit.text import folded

# As many as any currency has, those of blockchains included.
MAX_DECIMALS = 18
MAX_VOTES_IN_A_STAGE = 20
# It goes into addresses and searches as it is.
TEAM_NAME = r"\w[\w-]{0,59}"


class Match(StrictModel):
    """The calls that a rule applies to. Every condition that is given has to hold."""

    tool: Patterns = ("*",)
    workflow: Patterns = ("*",)
    category: Annotated[
        tuple[Annotated[Literal[Category, "read"], ANY_CASE], ...], *ONE_OR_MORE
    ] = ()
    amount_over: Amounts = ()
    amount_at_most: Amounts = ()
    first_seen: Argument = ""
    command: Annotated[
        tuple[Annotated[CommandPattern, from_text(CommandPattern)], ...], *ONE_OR_MORE
    ] = ()
    when: Annotated[Condition | None, from_text(Condition)] = None


class GivenStage(StrictModel):
    """One stage of a review: how many people have to approve, and from which group."""

    group: Annotated[Name, ANY_CASE] = ""
    count: Annotated[int, Field(ge=1, le=MAX_VOTES_IN_A_STAGE)] = 1


class Rule(StrictModel):
    """Allows or denies the calls that it matches, or sends them to a review."""

    name: Name
    match: Match
    then: Annotated[Literal["allow", "review", "deny"], ANY_CASE]
    # What people are told, in place of the rule's name.
    reason: Annotated[str, Field(max_length=MAX_SUMMARY_CHARS)] = ""
    stages: Annotated[tuple[GivenStage, ...], *ONE_OR_MORE] = ()
    risk: Annotated[Literal["low", "medium", "high"], ANY_CASE] = "medium"
    timeout: Length = DEFAULT_TIMEOUT
    undo_window: Duration = timedelta()
    # Whether its conditions on the amount are also applied to the total of a batch.
    batch_total: bool = True

    @property
    def is_for_totals(self) -> bool:
        """Whether a batch's total may meet it where no line does."""
        names_amount = self.match.when and "amount" in self.match.when.names
        is_on_amounts = bool(self.match.amount_over or names_amount)
        return self.batch_total and is_on_amounts and self.then != "allow"

    @property
    def terms(self) -> Terms:
        """The terms of the review that this rule asks for."""
        stages = tuple(Stage(stage.group, stage.count) for stage in self.stages)
        return Terms(stages or Terms().stages, self.risk, self.timeout, self.undo_window)

    @model_validator(mode="after")
    def _terms_are_for_reviews(self) -> Self:
        terms = self.model_fields_set - {"name", "match", "then", "reason", "batch_total"}
        if self.then != "review" and terms:
            mistake = gettext("{key} goes only with `then: review`")
            raise ValueError(mistake.format(key=min(terms)))
        if self.then == "allow" and self.reason:
            raise ValueError(gettext("reason goes with `then: review` or `then: deny`"))
        return self


def _read_per(text: str) -> timedelta | None:
    return None if text.lower() == "call" else fields.length(text)


def _read_by(text: str) -> str:
    return text if text in ("all", "workflow", "team", "user") else fields.argument(text)


class Limit(StrictModel):
    """A ceiling on the amount, the number, or the number at once of some tools' calls."""

    name: Name
    tool: Patterns = ("*",)
    amount: Amounts = ()
    calls: Count | None = None
    concurrent: Count | None = None
    # None for a single call, and for calls at once.
    per: Annotated[timedelta | None, from_text(_read_per)] = None
    by: Annotated[str, from_text(_read_by)] = "all"
    over: Annotated[Literal["review", "wait", "deny"], ANY_CASE] = "review"
    # For a limit on a single call: whether a batch's total is held to it too.
    batch_total: bool = True

    @model_validator(mode="before")
    @classmethod
    def _concurrent_waits_by_default(cls, given: Any) -> Any:
        # By the time that a reviewer looked, the other calls would be over.
        if isinstance(given, dict) and "concurrent" in given:
            return {"over": "wait"} | given
        return given

    @model_validator(mode="after")
    def _one_measure(self) -> Self:
        given = self.model_fields_set
        if len(given & {"amount", "calls", "concurrent"}) != 1:
            raise ValueError(gettext("a limit has exactly one of amount, calls and concurrent"))
        if "concurrent" in given and "per" in given:
            raise ValueError(gettext("concurrent counts calls at once, so it takes no per"))
        if ("amount" in given and "per" not in given) or ("calls" in given and not self.per):
            raise ValueError(gettext("give it a per: day, 30d, or for an amount, call"))
        if "batch_total" in given and (self.per or not self.amount):
            raise ValueError(gettext("batch_total goes only with `per: call`"))
        return self


Factor = Annotated[Annotated[float, Field(gt=1, le=10**6)] | None, OR_OFF]


class Thresholds(StrictModel):
    """When a breaker opens. A threshold that is None is turned off."""

    failures: Annotated[Annotated[Count, Field(ge=1)] | None, OR_OFF] = 5
    cool_down: Length = timedelta(seconds=30)
    amount_factor: Factor = 10
    amount_history: Annotated[Count, Field(ge=1)] = 30
    pace_factor: Factor = 10
    pace_history: Annotated[Length, Field(le=timedelta(days=7))] = timedelta(days=1)


class Breakers(Thresholds):
    """The thresholds for every breaker, and the exceptions for single tools and workflows."""

    tools: dict[str, Thresholds] = {}
    workflows: dict[str, Thresholds] = {}

    def of(self, scope: str, name: str) -> Thresholds:
        """Return the thresholds of one tool or workflow."""
        own = (self.tools if scope == "tool" else self.workflows).get(name)
        return self.model_copy(update=own.model_dump(exclude_unset=True)) if own else self


def _currency_code(text: str) -> str:
    return Money(0, text).currency


def _currency_or_argument(text: str) -> str:
    return text.upper() if re.fullmatch(r"[A-Za-z]{3}", text) else fields.argument(text)


CurrencyCode = Annotated[str, AfterValidator(_currency_code)]


class Declaration(StrictModel):
    """What the policy says of a tool that no app declares."""

    effect: Annotated[Effect, ANY_CASE] = "once"
    category: Annotated[Category, ANY_CASE] = "external_action"
    amount: Argument = ""
    # For an amount that is a bare number: a code, or the argument that has one.
    currency: Annotated[str, AfterValidator(_currency_or_argument)] = ""
    # The number counts the currency's minor unit: cents for USD, whole yen for JPY.
    cents: bool = False
    # The decimal places of that unit, where the tool's provider does not follow ISO 4217.
    decimals: dict[CurrencyCode, Annotated[int, Field(ge=0, le=MAX_DECIMALS)]] = {}
    summary: Annotated[str, Field(max_length=MAX_SUMMARY_CHARS)] = ""
    irreversible: bool = False
    sensitive: bool = False
    loop_allowed: bool = False
    unique: Name | None = None
    redact: Annotated[tuple[Name, ...], *ONE_OR_MORE] = ()
    timeout: Length = timedelta(minutes=5)
    settle: Duration = timedelta(seconds=30)
    claim_within: Length = timedelta(hours=1)
    on_error: Annotated[Literal["unknown", "not_done"], ANY_CASE] = "unknown"
    # Set for a coding agent's own tool. docs/reference/coding-agents.md says what that changes.
    coding_agent: Annotated[Literal["shell", "edit", "other"], ANY_CASE] | None = None

    @model_validator(mode="before")
    @classmethod
    def _coding_agents_take_longer(cls, given: Any) -> Any:
        # A build is slow, and so is a user who is asked by the agent's own permission prompt.
        if isinstance(given, dict) and "coding_agent" in given:
            return {"timeout": "1h"} | given
        return given

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        given = self.model_fields_set
        if self.effect == "read" and (keys := given & {"category", "unique", "irreversible"}):
            mistake = gettext("{key} is for a tool with an effect, and this is a read")
            raise ValueError(mistake.format(key=min(keys)))
        if self.coding_agent in ("shell", "edit") and self.effect != "once":
            mistake = gettext("a coding agent's {kind} tool has the effect `once`")
            raise ValueError(mistake.format(kind=self.coding_agent))
        if self.coding_agent and (keys := given & {"amount", "unique"}):
            mistake = gettext("{key} needs each outcome settled, so it cannot go with coding_agent")
            raise ValueError(mistake.format(key=min(keys)))
        if (self.currency or self.cents) and not self.amount:
            raise ValueError(gettext("currency and cents go with an amount"))
        if self.cents and not self.currency:
            raise ValueError(gettext("an amount in cents needs a currency"))
        if self.decimals and not self.cents:
            raise ValueError(gettext("decimals goes with `cents: true`"))
        return self


Groups = Annotated[tuple[Annotated[Name, ANY_CASE], ...], *ONE_OR_MORE]


class GivenTeam(StrictModel):
    """A team: the groups whose users are its members, and what it owns."""

    groups: Groups
    workflows: Patterns = ()
    tools: Patterns = ()


def _refuse_key(key: str, message: str) -> PydanticCustomError:
    return PydanticCustomError("team", "{message}", {"key": key, "message": message})


class Policy(StrictModel):
    """The whole document."""

    always_review_over: Amounts = (Money("10000", "USD"),)
    min_confidence: Annotated[float, Field(ge=0, le=1)] = 0.7
    rules: tuple[Rule, ...] = ()
    limits: tuple[Limit, ...] = ()
    breakers: Breakers = Breakers()
    tools: dict[Pattern, Declaration] = {}
    teams: dict[str, GivenTeam] = {}
    oversee: Groups = ()

    @cached_property
    def all_teams(self) -> Teams:
        """The teams, in the form that says who sees and owns what."""
        by_name = {
            name: Team(name, list(team.groups), list(team.workflows), list(team.tools))
            for name, team in self.teams.items()
        }
        return Teams(by_name, self.oversee)

    def declaration_of(self, tool: str) -> Declaration | None:
        """Return the declaration under the tool's name, or else the first whose pattern fits."""
        fitting = (declaration for key, declaration in self.tools.items() if matches((key,), tool))
        return self.tools.get(tool) or next(fitting, None)

    @field_validator("rules", "limits", "breakers", "tools", "teams", mode="before")
    @classmethod
    def _may_be_left_empty(cls, given: Any, about: Any) -> Any:
        return cls.model_fields[about.field_name].default if given == "" else given

    @field_validator("rules", "limits")
    @classmethod
    def _distinct_names(cls, parts: tuple[Rule | Limit, ...]) -> tuple[Rule | Limit, ...]:
        names = [part.name for part in parts]
        for index, name in enumerate(names):
            if name in names[:index]:
                about = {"key": index, "name": repr(name)}
                raise PydanticCustomError("name_taken", "the name {name} is taken", about)
        return parts

    @field_validator("teams")
    @classmethod
    def _distinct_teams(cls, given: dict[str, GivenTeam]) -> dict[str, GivenTeam]:
        """Return the teams by their folded names. No two may list the same workflow or tool."""
        teams: dict[str, GivenTeam] = {}
        for written, team in given.items():
            name = folded(written)
            if not re.fullmatch(TEAM_NAME, name):
                raise _refuse_key(
                    written, gettext("a team's name is up to 60 letters, digits, - and _")
                )
            if name in teams:
                raise _refuse_key(written, gettext("another team has this name"))
            for other_name, other in teams.items():
                shared = {*team.workflows} & {*other.workflows} or {*team.tools} & {*other.tools}
                if shared:
                    mistake = gettext(
                        "{team} has {name} too. What several teams use is listed under none"
                    )
                    raise _refuse_key(written, mistake.format(team=other_name, name=min(shared)))
            teams[name] = team
        return teams
