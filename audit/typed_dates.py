"""Reads dates and times as they are typed in Chinese, and rewrites them in the ISO order.

    normalized("2026年1月5日 下午2点30分")    # "2026-01-05 14:30"
    normalized("2026年1月")                   # "2026-01"
    normalized("14时30分")                    # "14:30"

Only the notation changes here. The field that takes the value still checks that the day exists.
"""

import re
import unicodedata

from django.utils.translation import gettext

CHINESE_DATE = re.compile(r"(\d{4}) *年(?: *(\d{1,2}) *月份?(?: *(\d{1,2})(?: *[日号]| |$))?)?")
# The year comes first, so the month cannot be taken for the day.
NUMERIC_DATE = re.compile(r"(\d{4})[-/.。](\d{1,2})[-/.。](\d{1,2})(?: |$|(?=[上下中早晚凌]))")
CLOCK = re.compile(
    r"(?P<part>凌晨|早上|上午|中午|下午|晚上)? *(?P<hour>\d{1,2}) *"
    r"(?:: *(?P<minute>\d{2})(?:: *(?P<second>\d{2}))?"
    r"|(?P<mark>[时点]) *(?:整|钟|(?P<half>半)"
    r"|(?P<minutes>\d{2}|\d(?= *分))(?: *分(?: *(?P<seconds>\d{1,2}) *秒)?)?)?)"
    r" *(?P<zone>Z|[+-]\d{2}:\d{2})?"
)
# The hours of the 24-hour clock that each part of the day covers. 上午12点 and 晚上12点 are in
# none of them, because people disagree about which moment they mean.
HOURS = {
    "凌晨": range(7),
    "早上": range(4, 12),
    "上午": range(12),
    "中午": range(11, 15),
    "下午": range(12, 20),
    "晚上": range(17, 24),
}


class UnclearDate(ValueError):
    """The text can mean several moments. The message says why, in the active language."""


def normalized(text: str) -> str:
    """Return the ISO form of a date or a time. Any other text only has its width folded."""
    try:
        return read(text)
    except UnclearDate:
        return unicodedata.normalize("NFKC", text)


def read(text: str) -> str:
    """Do what `normalized` does, but raise `UnclearDate` for a form that wants the cause."""
    folded = unicodedata.normalize("NFKC", text)
    # On a long run of spaces, the patterns here would take hours and stop the whole process.
    typed = re.sub(" +", " ", folded.strip())
    if re.match(r"(\d{1,3} *年|\d{1,2} *[月日号]|[今明昨后前去][天日年])", typed):
        raise UnclearDate(gettext("Give the whole date, with a year of four digits."))
    if re.search(r"[〇零一二两三四五六七八九十] *[年月日号时点分]", typed):
        raise UnclearDate(gettext("Write the date and the time in digits, not in words."))

    day = ""
    if found := CHINESE_DATE.match(typed) or NUMERIC_DATE.match(typed):
        day = "-".join(part.zfill(2) for part in found.groups() if part)
        typed = typed[found.end() :].lstrip(" ,")
        if not typed:
            return day
        if not all(found.groups()):
            return folded
    if clock := CLOCK.fullmatch(typed):
        return f"{day} {_time(clock)}".lstrip()
    return folded


def _time(clock: re.Match[str]) -> str:
    minute = "30" if clock["half"] else clock["minute"] or clock["minutes"] or "0"
    second = clock["second"] or clock["seconds"]
    parts = [str(_hour(clock)), minute, second]
    return ":".join(part.zfill(2) for part in parts if part) + (clock["zone"] or "")


def _hour(clock: re.Match[str]) -> int:
    hour = int(clock["hour"])
    if part := clock["part"]:
        meant = [each for each in HOURS[part] if hour in (each, each - 12) and (hour or not each)]
    elif clock["mark"] == "点" and 1 <= hour <= 11 and not clock["hour"].startswith("0"):
        # 3点 is how people speak, and it may be in the afternoon. 3时 and 3:00 are in the night.
        meant = []
    else:
        meant = [hour]
    if not meant:
        raise UnclearDate(gettext("The hour is not clear. Use the 24-hour clock, as in 14:30."))
    return meant[0]
