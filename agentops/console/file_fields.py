"""The form fields for a `File` or a list of them.

A browser forgets the chosen file when a form comes back. So a file is stored as soon as it is
posted, and the form then carries its JSON in a hidden input, like any other value.
"""

import json
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from django import forms
from django.core.exceptions import ValidationError
from django.core.files.uploadedfile import UploadedFile
from django.utils.html import format_html
from django.utils.safestring import SafeString
from django.utils.translation import gettext, gettext_lazy

from agentops.accounts.callers import Caller
from agentops.console import value_display
from agentops.console.value_fields import JsonSchema, ValueField
from agentops.sdk.files import MAX_FILE_BYTES, FileJson, is_file
from agentops.sdk.values import Json, parse_json
from agentops.sdk.values.tags import untagged
from agentops.tasks.files import access

# What is added to a field's name for its file input.
UPLOAD_SUFFIX = ":upload"


class UploadInput(forms.Widget):
    """A file input, under the files that have been uploaded so far."""

    needs_multipart_form = True

    def __init__(self, *, is_list: bool) -> None:
        super().__init__()
        self.is_list = is_list

    def render(self, name: str, value: Any, attrs: Any = None, renderer: Any = None) -> SafeString:
        chooser = forms.FileInput({"data-max-bytes": MAX_FILE_BYTES})
        kept: str = ""
        with suppress(ValueError):  # Nothing has been uploaded.
            shown = value_display.as_html(parse_json(value or ""))
            kept = format_html(
                '<div class="kept-file">{}{}<small class="quiet">{}</small></div>',
                shown,
                forms.HiddenInput().render(name, value),
                gettext("Choosing again replaces this."),
            )
        # Django's FileInput refuses `multiple` when it is made, but not when it is rendered.
        attrs = (attrs or {}) | {"multiple": self.is_list}
        return format_html("{}{}", kept, chooser.render(name + UPLOAD_SUFFIX, None, attrs))


class UploadField(ValueField):
    """A file, or a list of files, that the person uploads."""

    hint = gettext_lazy("Up to 25 MB")
    if_missing = gettext_lazy("Choose a file.")

    def __init__(self, *, is_list: bool) -> None:
        super().__init__()
        self.is_list = is_list
        # Why the posted file was not stored.
        self.refusal: ValidationError | None = None
        self.widget = UploadInput(is_list=is_list)

    def store(self, caller: Caller, uploads: Iterable["UploadedFile[bytes]"]) -> str:
        """Store the posted files as the caller's, and return the field's new text."""
        try:
            stored = [
                access.upload(caller, each.name or "", each.content_type, each) for each in uploads
            ]
        except ValidationError as error:
            self.refusal = error
            return ""
        return json.dumps(stored if self.is_list else stored[0])

    def clean(self, value: Any) -> Json:
        if self.refusal:
            raise self.refusal
        return super().clean(value)

    def parse(self, text: str) -> Json:
        return parse_json(text)


class KeptFileDisplay(forms.Widget):
    """Shows a value, and has no input."""

    use_fieldset = True

    def __init__(self, value: Json) -> None:
        super().__init__()
        self.value = value

    def render(self, name: str, value: Any, attrs: Any = None, renderer: Any = None) -> SafeString:
        return format_html('<div class="kept-file">{}</div>', value_display.as_html(self.value))


class KeptFileField(ValueField):
    """A file of a call that is being edited. It stays as it is."""

    hint = gettext_lazy("A file cannot be changed here")

    def __init__(self, value: Json) -> None:
        super().__init__(value)
        self.widget = KeptFileDisplay(value)

    def has_changed(self, initial: Any, data: Any) -> bool:
        return False


def file_field_for(schema: JsonSchema, value: Json, *, takes_uploads: bool) -> ValueField | None:
    """Return the field for a file or a list of files, or None if the value is neither."""
    is_list = _describes_a_file(schema.get("items", {}))
    is_declared = is_list or _describes_a_file(schema)
    if is_declared and takes_uploads:
        return UploadField(is_list=is_list)
    plain = untagged(value)
    has_files = is_file(plain) or (isinstance(plain, list) and plain and all(map(is_file, plain)))
    return KeptFileField(value) if has_files or (is_declared and plain in (None, [])) else None


def _describes_a_file(schema: JsonSchema) -> bool:
    properties = schema.get("properties", {})
    return schema.get("title") == "File" and properties.keys() == FileJson.__required_keys__
