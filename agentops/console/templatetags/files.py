"""The tag for files. Every template has it without `{% load %}`."""

from collections.abc import Iterable

from django import template

from agentops.console import file_display
from agentops.console.decorators import get_caller
from agentops.console.file_display import Document
from agentops.sdk.values import Json

register = template.Library()


@register.simple_tag(takes_context=True)
def documents_of(context: template.Context, files: Iterable[Json], folded: bool) -> list[Document]:
    """Prepare files for `files/_documents.html`."""
    caller = get_caller(context["request"])
    return file_display.documents(caller, files or (), folded=folded) if caller else []
