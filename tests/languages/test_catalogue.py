import re

import pytest

from tests.languages import catalogue

PLACEHOLDER = re.compile(r"%\(\w+\)[sd]|\{\w*[^{}]*\}")
TAG = re.compile(r"</?\w+[^<>]*>")


@pytest.fixture(scope="module")
def chinese():
    return [message for message in catalogue.translations() if message.id]


def pairs(messages):
    """Each English text with its translation. Chinese has one form, which stands for the plural."""
    return [(m.id[1], m.string[0]) if m.pluralizable else (m.id, m.string) for m in messages]


def test_the_catalogue_has_exactly_the_marked_texts(chinese):
    marked = {(message.context, message.id) for message in catalogue.marked() if message.id}
    listed = {(message.context, message.id) for message in chinese}
    assert marked == listed, "Run `make translations`."


def test_every_text_has_a_translation(chinese):
    assert [message.id for message in chinese if not catalogue.is_translated(message)] == []


@pytest.mark.parametrize("kept", [PLACEHOLDER, TAG], ids=["placeholders", "tags"])
def test_a_translation_keeps_what_is_not_words(chinese, kept):
    changed = [
        (english, translation)
        for english, translation in pairs(chinese)
        if set(kept.findall(english)) != set(kept.findall(translation))
    ]
    assert changed == []


def test_the_compiled_catalogue_is_up_to_date():
    expected = catalogue.compiled(catalogue.translations())
    assert catalogue.COMPILED.read_bytes() == expected, "Run `make translations`."
