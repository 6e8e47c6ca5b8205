"""The trail's lasting formats, as docs/reference/audit-format.md defines. They need no Django."""

NAME = "agentops-audit/1"


class Invalid(Exception):
    """A proof, a signature or a file has failed its check."""


class UntrustedKey(Invalid):
    """A note is not signed by any of the keys that were given."""
