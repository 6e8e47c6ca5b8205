"""Finds the English that a reader of a page, or of a template's output, would meet."""

import re
from html.parser import HTMLParser

from django.template.base import Lexer, TokenType

from audit.query.spellings import ISO_CODES
from audit.query.terms import QUALIFIERS

# Every word that the people, tools and models of the tests write begins with this.
MARKER = "zq"
# These are written the same in Chinese.
NAMES = {
    *("AgentOps", "API", "CEL", "CSV", "ID", "JSON", "Lines", "MCP", "PDF", "TOTP", "URL", "UTC"),
    *("YAML", "Webhook", "webhook", "token", "KB", "MB", "English", "Cron"),
    # The built-in workflows, and the errors that a tool raises.
    *("mcp", "outside", "plan", "Plan", "Permanent", "Transient"),
    *ISO_CODES,
}
CODE_TAGS = {"code", "kbd", "pre", "script", "style", "textarea"}
READ_ATTRIBUTES = {"alt", "aria-label", "data-label", "label", "placeholder", "title"}
NOT_WORDS = re.compile(
    "|".join(
        [
            r"`[^`]+`",  # A command in plain text.
            r"\bagentops [ -~]+",
            r"\brun\.\w+",  # A method of `Run`.
            r"\b\w+://\S*",
            r"[\w.-]+:(?:\d+:\w+|[\w-]*\d[\w-]*)",  # The name of a process, or of a model.
            r"\b[0-9a-f]{8}(?:-[0-9a-f-]{27})?\b",  # An id, or its start.
            rf"\b(?:{'|'.join(QUALIFIERS)})[:<>=][\w.]*",  # The syntax of the audit search.
        ]
    ),
    re.ASCII,
)
TOKEN = re.compile(r"(?<![\w$])[A-Za-z][\w'./-]*\w", re.ASCII)


def words_in(text, also_allowed=()):
    """The Latin words of a text that are neither names nor somebody's own."""
    return [
        token
        for token in TOKEN.findall(NOT_WORDS.sub(" ", text))
        if not (token in NAMES or token.lower() in also_allowed)
        and not (token.lower().startswith(MARKER) or re.search(r"\d", token))
    ]


def in_page(html, also_allowed=()):
    """Each text and attribute that has such words, outside of code."""
    reader = _Reader()
    reader.feed(html)
    reader.close()
    texts = dict.fromkeys(" ".join(text.split()) for text in reader.texts)
    return [text for text in texts if words_in(text, also_allowed)]


def in_template(source):
    """The same for the words that a template has outside its translation tags."""
    html, arguments, skip_until = "", [], None
    for token in Lexer(source).tokenize():
        tag = token.contents.partition(" ")[0] if token.token_type == TokenType.BLOCK else None
        unmarked = re.sub(r"""_\(("[^"]*"|'[^']*')\)""", "", token.contents)
        if skip_until:
            skip_until = None if tag == skip_until else skip_until
        elif tag in ("blocktranslate", "comment"):
            html, skip_until = html + " ", f"end{tag}"
        elif token.contents == "block topics":
            # It fills an attribute for the script of live updates.
            skip_until = "endblock"
        elif token.token_type == TokenType.TEXT:
            html += token.contents
        elif token.token_type == TokenType.VAR:
            # What these filters give is read only if the variable's place is.
            given = re.findall(r"""\|(?:default|yesno):["']([^"']*)""", unmarked)
            html += f" {' '.join(given)} {'pluralize' * ('|pluralize' in unmarked)} "
        else:
            html += " "
            if tag in ("badge", "include", "with"):
                # A code or a file's name does not begin with a capital.
                arguments += re.findall(r"""["']([A-Z][^"']*)["']""", unmarked)
    return in_page(html) + [text for text in arguments if words_in(text)]


class _Reader(HTMLParser):
    def __init__(self):
        super().__init__()
        self.texts, self.depth_in_code = [], 0

    def handle_starttag(self, tag, attributes):
        self.depth_in_code += tag in CODE_TAGS
        values = dict(attributes)
        # The placeholder of a field for code is an example of that code.
        if "code" not in (values.get("class") or "").split():
            self.texts += [values[name] or "" for name in READ_ATTRIBUTES & values.keys()]

    def handle_endtag(self, tag):
        self.depth_in_code -= tag in CODE_TAGS

    def handle_data(self, data):
        if not self.depth_in_code:
            self.texts.append(data)
