"""Says what is odd about a call's own values: text that misleads, or an amount that cannot be."""

from collections.abc import Iterator, Mapping

from iso4217 import Currency

from agentops.guards import invisible_characters, look_alikes
from agentops.guards.wording import Oddity
from agentops.sdk.money import Money
from agentops.sdk.values import Json
from agentops.tasks.plain_words import payee_argument, plain_name
from audit.text import keys_and_values

MAX_WORDS_NAMED = 3


def about_values(args: Mapping[str, Json], *amounts: Money | None) -> list[str]:
    """Return the warnings that the arguments, as plain JSON, give by themselves."""
    texts = about_characters(args)
    payee = payee_argument(args)
    if payee and isinstance(args[payee], str) and not args[payee].strip():
        texts.append(Oddity.PAYEE_IS_EMPTY(argument=plain_name(payee)))
    return [*texts, *(text for money in amounts if money for text in _about_amount(money))]


def about_characters(args: Mapping[str, Json]) -> list[str]:
    """Return the warnings about the characters in the arguments."""
    words = (look_alikes.word_that_mixes_scripts(text) for _, text in look_alikes.texts_in(args))
    texts: list[str] = [
        Oddity.MIXES_SCRIPTS(word=word, letters=look_alikes.odd_letters(word))
        for word in list(dict.fromkeys(filter(None, words)))[:MAX_WORDS_NAMED]
    ]
    if any(map(invisible_characters.found_in, keys_and_values(args))):
        texts.append(Oddity.HIDES_CHARACTERS())
    return texts


def _about_amount(money: Money) -> Iterator[str]:
    """Yield what is odd about an amount. A tool may yet want it, so none of this is an error."""
    if money.amount == 0:
        yield Oddity.AMOUNT_IS_ZERO()
    elif money.amount < 0:
        yield Oddity.AMOUNT_IS_BELOW_ZERO(amount=money)
    try:
        decimals = Currency(money.currency).exponent
    except ValueError:
        yield Oddity.UNKNOWN_CURRENCY(currency=money.currency)
        return
    fraction = f"{money.amount:f}".partition(".")[2].rstrip("0")
    if decimals is not None and len(fraction) > decimals:
        yield Oddity.AMOUNT_TOO_FINE(amount=money, currency=money.currency, decimals=decimals)
