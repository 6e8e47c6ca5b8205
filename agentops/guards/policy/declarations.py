"""What a policy may say of a tool that no app declares."""

import re
from datetime import timedelta
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from agentops.guards.policy import spelling
from agentops.guards.policy.spelling import ANY_CASE, ONE_OR_MORE, Argument, Duration, Length, Name
from agentops.sdk.documents import Part
from agentops.sdk.money import Money
from agentops.sdk.tool_options import Category, Effect
from agentops.sdk.tools import MAX_SUMMARY_CHARS

# As many as any currency has, those of blockchains included.
MAX_DECIMALS = 18


def _currency_code(text: str) -> str:
    return Money(0, text).currency


def _currency(text: str) -> str:
    return text.upper() if re.fullmatch(r"[A-Za-z]{3}", text) else spelling.argument(text)


CurrencyCode = Annotated[str, AfterValidator(_currency_code)]


class Declaration(Part):
    effect: Annotated[Effect, ANY_CASE] = "once"
    category: Annotated[Category, ANY_CASE] = "external_action"
    amount: Argument = ""
    # For an amount that is a bare number: a code, or the argument that has one.
    currency: Annotated[str, AfterValidator(_currency)] = ""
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

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        given = self.model_fields_set
        if self.effect == "read" and (keys := given & {"category", "unique", "irreversible"}):
            raise ValueError(f"{min(keys)} is for a tool with an effect, and this is a read")
        if (self.currency or self.cents) and not self.amount:
            raise ValueError("currency and cents go with an amount")
        if self.cents and not self.currency:
            raise ValueError("an amount in cents needs a currency")
        if self.decimals and not self.cents:
            raise ValueError("decimals goes with `cents: true`")
        return self
