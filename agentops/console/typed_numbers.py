"""Reads numbers and amounts of money as people type them, in English or in Chinese.

    read_number("1.5万", example="12")    # "15000"
    read_money("1,250.50元", "")          # Money("1250.50", "CNY")

The language of the page makes no difference. Whatever could be read in two ways raises
ValidationError with the cause, and so does an amount that names another currency than its field.
"""

import re
from decimal import Decimal

from django.core.exceptions import ValidationError
from django.utils.translation import gettext

from agentops.sdk.money import MAX_DIGITS, NUMBER, Money, plain_digits

# What a Chinese keyboard gives for ASCII. NFKC would also make 102 of "10²".
HALF_WIDTH = {code + 0xFEE0: code for code in range(ord("!"), ord("~") + 1)}
HALF_WIDTH |= {
    ord(wide): ord(narrow) for wide, narrow in ("\u3000 ", "。.", "\u2212-", "￥¥", "￡£")
}
POWERS_OF_TEN = {"百": 2, "千": 3, "万": 4, "十万": 5, "百万": 6, "千万": 7, "亿": 8, "万亿": 12}
NUMERALS = "〇零一二两三四五六七八九十壹贰叁肆伍陆柒捌玖拾佰仟"

CURRENCIES_BY_SYMBOL = {
    "$": ("USD", "CAD", "AUD", "NZD", "SGD", "HKD", "TWD", "MXN", "ARS", "CLP", "COP"),
    "€": ("EUR",),
    "£": ("GBP",),
    "¥": ("JPY", "CNY"),
    "₹": ("INR",),
}
CURRENCIES_BY_NAME = {
    **dict.fromkeys(["人民币", "RMB"], "CNY"),
    **dict.fromkeys(["美元", "美金"], "USD"),
    **dict.fromkeys(["港元", "港币"], "HKD"),
    **{"日元": "JPY", "欧元": "EUR", "英镑": "GBP"},
}
CHINESE_NAME = re.compile("|".join(name for name in CURRENCIES_BY_NAME if not name.isascii()))
CODE = re.compile(r"^[A-Za-z]{3}(?![A-Za-z])|(?<![A-Za-z])[A-Za-z]{3}$")
YUAN = re.compile(r"(?:元|圆|块钱?)整?$")
YUAN_JIAO_FEN = re.compile(
    r"(?P<yuan>[^.]*\d) *[元圆块] *零?(?:(?P<jiao>\d) *[角毛])? *(?:(?P<fen>\d) *分)?(?<=[角毛分])"
)


def read_number(typed: str, example: str) -> str:
    """Return a number as plain digits. `example` shows in the error how to write one."""
    text = _half_width(typed)
    if "¥" in text or CHINESE_NAME.search(text) or YUAN.search(text):
        raise ValidationError(gettext("This field takes only a number. Leave the currency out."))
    return _digits(text, example)


def read_money(amount: str, currency: str) -> Money:
    """Read the two boxes. Any currency in the amount's box has to agree with the other box."""
    number, named = _without_currency(_half_width(amount))
    digits = _digits(number, example="1,250.50")
    code = _agreed_currency(named, currency)
    try:
        return Money(digits, code)
    except ValueError:
        message = gettext("An amount is finite and has at most {count} digits.")
        raise ValidationError(message.format(count=MAX_DIGITS)) from None


def read_currency(typed: str) -> str:
    """Return the code of the currency that a code or a Chinese name stands for."""
    text = _half_width(typed).upper()
    if text == "¥":
        raise ValidationError(_two_meanings_of_yen_sign())
    code = "CNY" if YUAN.fullmatch(text) else CURRENCIES_BY_NAME.get(text, text)
    if not re.fullmatch(r"[A-Z]{3}", code):
        message = gettext('A currency is three letters such as "USD"; got {typed}.')
        raise ValidationError(message.format(typed=repr(typed[:50])))
    return code


def _half_width(text: str) -> str:
    # On a long run of spaces, the patterns here would take hours and stop the whole process.
    return re.sub(" +", " ", text.translate(HALF_WIDTH).strip())


def _digits(text: str, example: str) -> str:
    unit = max((each for each in POWERS_OF_TEN if text.endswith(each)), key=len, default="")
    number = re.sub(r"^(-?)\.(?=\d+$)", r"\g<1>0.", text.removesuffix(unit).rstrip())
    if not re.fullmatch(NUMBER, number):
        raise ValidationError(_why_no_number(text, example).format(example=example))
    try:
        digits = plain_digits(number, number)
    except ValueError:
        message = gettext(
            "{typed} is ambiguous, because its point may mark thousands. "
            "Leave the point out if it does, and add a zero at the end if it does not."
        )
        raise ValidationError(message.format(typed=repr(number))) from None
    # Through text, because arithmetic would round a long number.
    return f"{Decimal(f'{digits}e{POWERS_OF_TEN[unit]}'):f}" if unit else digits


def _why_no_number(text: str, example: str) -> str:
    if any(char in NUMERALS for char in text):
        return gettext("Chinese numerals are not read. Write it in digits, like {example}.")
    # 1万5 is 15,000 when it is spoken, and 10,005 when it is added up.
    if re.search(r"[百千万亿元圆块] *\d|[角毛分]", text):
        return gettext("Its units could be misread. Write it as one number, like {example}.")
    if "." not in example:
        return gettext("Give a whole number.")
    return gettext("Write a number like {example}, with a point before any decimals.")


def _without_currency(text: str) -> tuple[str, dict[str, tuple[str, ...]]]:
    """Split an amount into its number, and what each sign or word beside that may stand for."""
    named: dict[str, tuple[str, ...]] = {}
    if symbol := next((symbol for symbol in CURRENCIES_BY_SYMBOL if symbol in text), None):
        named[symbol], text = CURRENCIES_BY_SYMBOL[symbol], _without(symbol, text)
    if name := CHINESE_NAME.search(text):
        named[name[0]], text = (read_currency(name[0]),), _without(name[0], text)
    elif code := CODE.search(text):
        named[code[0].upper()], text = (read_currency(code[0]),), _without(code[0], text)
    if parts := YUAN_JIAO_FEN.fullmatch(text):
        text = f"{parts['yuan']}.{parts['jiao'] or 0}{parts['fen'] or 0}元"
    if yuan := YUAN.search(text):
        text = _without(yuan[0], text)
        # In 港币100元 it is only the unit of the currency that has been named.
        if not name:
            named[yuan[0]] = ("CNY",)
    return text, named


def _without(word: str, text: str) -> str:
    """Take the word from either end. Taken from "12$50", it would leave 1250."""
    at_an_end = rf"^(-?) *{re.escape(word)} *|{re.escape(word)}整?$"
    return re.sub(at_an_end, r"\1", text, count=1).strip()


def _agreed_currency(named: dict[str, tuple[str, ...]], in_its_box: str) -> str:
    if _half_width(in_its_box) == "¥":
        named, in_its_box = named | {"¥": CURRENCIES_BY_SYMBOL["¥"]}, ""
    if in_its_box:
        currency = read_currency(in_its_box)
    elif certain := [codes[0] for codes in named.values() if len(codes) == 1]:
        currency = certain[0]
    elif "¥" in named:
        raise ValidationError(_two_meanings_of_yen_sign())
    else:
        raise ValidationError(gettext("Give the currency, such as USD."))
    for word, codes in named.items():
        if currency not in codes:
            message = gettext("The amount says {word}, but the currency is {currency}.")
            raise ValidationError(message.format(word=word, currency=currency))
    return currency


def _two_meanings_of_yen_sign() -> str:
    return gettext("¥ stands for both CNY and JPY. Give one of those as the currency.")
