"""The full addresses of the console's pages, for readers who are outside the console."""

from django.conf import settings
from django.urls import reverse


def page_url(name: str, *args: object) -> str:
    """Return the address of the page that has this name in the console's URLs."""
    return settings.AGENTOPS_URL + reverse(name, args=args)
