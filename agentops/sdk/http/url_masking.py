"""Masks the URLs in an error or a log line, because they may hold credentials.

A credential can be in any part of a URL, under any name, as in the path of a chat webhook. So
only the scheme, the host and the port are kept.
"""

import re

MASK = "[redacted]"

# A URL ends at a space or a closing quote. An apostrophe can also be a part of it, as in
# Orders('A-1')?key=, so it closes the URL only if nothing but punctuation follows.
_REST = r"""(?:[^\s"'<>]|'(?![.,;:)\]}]*(?:[\s"<>]|$)))*"""
# JSON may escape the slashes.
URL = re.compile(rf"(?<=\w)(?<!\bfile)(?P<slashes>:(?:\\?/){{2}})(?P<rest>{_REST})")
PARTS = re.compile(r"(?P<user>[^/?#]*@)?(?P<host>[^/?#\\]*)(?P<path>.*)")
HOST = re.compile(r"(?:[\w.-]*|\[[0-9a-fA-F:.]+\])(?::\d+)?")
# The messages in which Python's HTTP clients quote a path, or a URL that has no scheme.
# In each pattern, the group is the text before it, which is kept.
BARE_PATHS = [
    re.compile(pattern)
    for pattern in (
        r"(with url: |Failed to parse: )(?!\w+://)\S+",
        rf"""(Incremented Retry for \(url=['"])(?!\w+://){_REST}""",
        # What a client takes for the port, if a password has a slash in it.
        r"((?:Invalid|nonnumeric) port: ')[^']+",
        r"(after connection broken by '.{0,1000}?': )/\S*",
        r"(Redirecting )/\S*(?= -> )",
        r"(Redirecting \S+ -> |Retry: )/\S*",
        r"""(://\S{1,300} "[A-Z]+ )/\S*(?= HTTP/)""",
        r"((?:Redirect location:|Invalid URL|unknown url type:|adapters were found for) ')[^']+",
        r"""((?:Redirect location:|Invalid URL|unknown url type:|were found for) ")[^"]+""",
        r"""(can't contain control characters\. ['"]).+?(?=['"] \(found)""",
        r"""((?<![^\s'"])(?:[\w-]+\.)+(?:[a-z]{2,}(?::\d+)?|\d+:\d+)/)(?=[^\s'"])""" + _REST,
    )
]


def mask_urls(text: str) -> str:
    """Mask the user, path, query and fragment of each URL. Masking twice changes nothing more."""
    text = URL.sub(_mask_url, text)
    for pattern in BARE_PATHS:
        text = pattern.sub(rf"\1{MASK}", text)
    return text


def _mask_url(url: re.Match[str]) -> str:
    # Punctuation at the end belongs to the sentence around the URL.
    address = url["rest"].rstrip(".,;:!)'")
    punctuation = url["rest"][len(address) :]
    parts = PARTS.fullmatch(address)
    if parts is None or not HOST.fullmatch(parts["host"]):
        # What looks like the host may be the start of a password that has a slash in it.
        return f"{url['slashes']}{MASK}{punctuation}"
    user = f"{MASK}@" if parts["user"] else ""
    path = parts["path"] if parts["path"] in ("", "/") else f"/{MASK}"
    return f"{url['slashes']}{user}{parts['host']}{path}{punctuation}"
