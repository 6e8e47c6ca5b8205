"""Shows a stored value by its type, for a reader who does not read JSON.

Money is shown as money, a file as a link, a list of records as a table, a command as code, and a
URL with its host marked. Every text is escaped and has its invisible characters spelt out. A URL is
never a link.
"""

import re
from collections.abc import Mapping
from contextlib import suppress

from django.utils.html import format_html, format_html_join
from django.utils.safestring import SafeString
from django.utils.translation import gettext, pgettext, pgettext_lazy

from agentops.console import file_display
from agentops.guards.invisible_characters import reveal
from agentops.sdk.files import is_file
from agentops.sdk.money import Money
from agentops.sdk.signature import Signature
from agentops.sdk.values import Json, as_text
from agentops.sdk.values.tags import HIDDEN, STATE, keys_beside_tag, tag_of, untagged
from agentops.tasks.plain_words import NAME_FROM_CODE, is_money, plain_name

# A docstring's description of an argument is its label if it is this short, and else its help.
MAX_LABEL_CHARS = 40
# Beyond these a value is cut, and says so. Its exact JSON is on the same page.
MAX_PARTS = 1000
MAX_TEXT_CHARS = 20_000
MAX_COLUMNS = 8
CODE_NAMES = {"command", "cmd", "script", "code", "sql", "query", "patch", "diff"}
# A browser ends the host at a backslash too, and takes what is before an @ for a user's name.
URL = re.compile(r"([a-zA-Z][\w+.-]*://(?:[^/\\?#\s]*@)?)([^/\\?#\s]+)(\S*)")
# The arguments of the methods of `Run`, and of the workflows that make an outside call.
OWN_LABELS = {
    "args": pgettext_lazy("built-in argument", "Args"),
    "at_least": pgettext_lazy("built-in argument", "At least"),
    "at_once": pgettext_lazy("built-in argument", "At once"),
    "because": pgettext_lazy("built-in argument", "Because"),
    "children": pgettext_lazy("built-in argument", "Children"),
    "confidence": pgettext_lazy("built-in argument", "Confidence"),
    "count": pgettext_lazy("built-in argument", "Count"),
    "event": pgettext_lazy("built-in argument", "Event"),
    "input": pgettext_lazy("built-in argument", "Input"),
    "lines": pgettext_lazy("built-in argument", "Lines"),
    "name": pgettext_lazy("built-in argument", "Name"),
    "options": pgettext_lazy("built-in argument", "Options"),
    "problem": pgettext_lazy("built-in argument", "Problem"),
    "question": pgettext_lazy("built-in argument", "Question"),
    "seconds": pgettext_lazy("built-in argument", "Seconds"),
    "text": pgettext_lazy("built-in argument", "Text"),
    "timeout": pgettext_lazy("built-in argument", "Timeout"),
    "title": pgettext_lazy("built-in argument", "Title"),
    "tool": pgettext_lazy("built-in argument", "Tool"),
    "workflow": pgettext_lazy("built-in argument", "Workflow"),
}


def own_label(name: str) -> str:
    """Return the label of an argument that AgentOps itself has named."""
    return str(OWN_LABELS.get(name) or plain_name(name))


def label_and_help(name: str, signature: Signature | None) -> tuple[str, str]:
    """Return an argument's label and its help, from the docstring of its tool or workflow."""
    description = " ".join((signature.descriptions.get(name, "") if signature else "").split())
    if description and len(description) <= MAX_LABEL_CHARS:
        return description.removesuffix("."), ""
    return plain_name(name), description


def result_label(signature: Signature | None) -> str:
    """Return what a tool's docstring calls its result, such as "Receipt"."""
    returns = signature.docstring.returns if signature else None
    description = (returns.description or "").strip().removesuffix(".") if returns else ""
    return description if 0 < len(description) <= MAX_LABEL_CHARS else gettext("Result")


def yes_or_no(value: bool) -> str:
    """Return true or false as a word."""
    return gettext("Yes") if value else gettext("No")


def as_html(value: Json, name: str = "") -> SafeString:
    """Return a value as HTML. `name` is that of its argument, if it is one."""
    return _Writer().write(value, name)


class _Writer:
    """Writes one value, and counts its parts so that a huge one cannot make a huge page."""

    def __init__(self) -> None:
        self.parts_left = MAX_PARTS

    def write(self, stored: Json, name: str) -> SafeString:
        self.parts_left -= 1
        value = _without_tag(stored)
        if is_file(value):
            return file_display.link(value)
        if is_money(value):
            with suppress(ValueError):  # It may only have the shape of money.
                return format_html('<span class="money">{}</span>', Money(**value))
        if value is None or value in ("", [], {}):
            return _quiet(pgettext("no value", "None") if value is None else gettext("Empty"))
        if isinstance(value, bool):
            return format_html("{}", yes_or_no(value))
        if isinstance(value, dict):
            return self._record(value)
        if isinstance(value, list):
            return self._list(value, name)
        return _text(as_text(value), name)

    def _record(self, record: Mapping[str, Json]) -> SafeString:
        rows = [
            (_heading(key), self.write(item, key))
            for key, item in record.items()
            if self.parts_left > 0
        ]
        pairs = format_html_join("", "<dt>{}</dt><dd>{}</dd>", rows)
        return format_html(
            '<dl class="record">{}</dl>{}', pairs, _left_out(len(record) - len(rows))
        )

    def _list(self, items: list[Json], name: str) -> SafeString:
        records = [_without_tag(item) for item in items]
        if all(map(_is_row, records)):
            columns = list(dict.fromkeys(key for record in records for key in record))
            if 0 < len(columns) <= MAX_COLUMNS:
                return self._table(records, columns)
        rows = [(self.write(item, name),) for item in items if self.parts_left > 0]
        bullets = format_html_join("", "<li>{}</li>", rows)
        return format_html("<ul>{}</ul>{}", bullets, _left_out(len(items) - len(rows)))

    def _table(self, records: list[dict[str, Json]], columns: list[str]) -> SafeString:
        styles = {
            key: "amount" if any(is_money(record.get(key)) for record in records) else ""
            for key in columns
        }
        headings = [(styles[key], _heading(key)) for key in columns]
        rows = []
        for record in records:
            if self.parts_left > 0:
                cells = [(styles[key], self.write(record.get(key), key)) for key in columns]
                rows.append((format_html_join("", '<td class="{}">{}</td>', cells),))
        return format_html(
            '<div class="scrolls" tabindex="0"><table class="records">'
            "<thead><tr>{}</tr></thead><tbody>{}</tbody></table></div>{}",
            format_html_join("", '<th class="{}">{}</th>', headings),
            format_html_join("", "<tr>{}</tr>", rows),
            _left_out(len(records) - len(rows)),
        )


def _is_row(value: Json) -> bool:
    return isinstance(value, dict) and not is_money(value) and not is_file(value)


def _without_tag(stored: Json) -> Json:
    """Return a value without its outermost tag, but with all that the tag gives to the tool."""
    if (tag := tag_of(stored)) is None:
        return stored
    if tag["type"] == "bytes":
        text = untagged(stored)
        return text if isinstance(text, str) else gettext("Binary data")
    if "value" in tag:
        return _without_tag(tag["value"])
    hidden = [tag[key] for key in (HIDDEN, STATE) if isinstance(tag.get(key), dict)]
    fields = keys_beside_tag(stored) | {key: part[key] for part in hidden for key in part}
    # An app's own subclass may be all that tells a blocked order from an ordinary one.
    module, _, class_name = tag["type"].rpartition(".")
    return {gettext("(kind)"): plain_name(class_name), **fields} if module else fields


def _text(text: str, name: str) -> SafeString:
    shown = reveal(text[:MAX_TEXT_CHARS])
    rest = _left_out(len(text) - MAX_TEXT_CHARS, of_text=True)
    if name.lower() in CODE_NAMES:
        return format_html('<pre class="code">{}</pre>{}', shown, rest)
    # Not from `shown`, in which the backslash of an escape would end the host.
    if len(text) <= MAX_TEXT_CHARS and (url := URL.fullmatch(text)):
        return format_html(
            '<span class="url">{}<mark>{}</mark>{}</span>', *map(reveal, url.groups())
        )
    if "\n" not in text and text != text.strip():
        # Outer spaces cannot be seen without the quotes.
        return format_html('<q class="lines">{}</q>{}', shown, rest)
    return format_html('<span class="lines">{}</span>{}', shown, rest)


def _heading(key: str) -> str:
    return reveal(plain_name(key) if NAME_FROM_CODE.fullmatch(key) else key)


def _quiet(text: str) -> SafeString:
    return format_html('<span class="quiet">{}</span>', text)


def _left_out(count: int, *, of_text: bool = False) -> SafeString:
    if count <= 0:
        return SafeString()
    if of_text:
        notice = gettext("{count} more characters are not shown here. The exact data has them.")
    else:
        notice = gettext("{count} more parts are not shown here. The exact data has them.")
    return format_html('<p class="notice attention">{}</p>', notice.format(count=f"{count:,}"))
