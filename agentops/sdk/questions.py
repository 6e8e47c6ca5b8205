"""The options of `run.ask`: how they are shown to a person, and how the answer is read."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from pydantic import BaseModel

from agentops.sdk.errors import InvalidArguments, Unstorable
from agentops.sdk.values import UNTYPED, Codec, Json, digest
from agentops.sdk.values.equality import ABSENT, is_same
from agentops.sdk.values.expected_types import UNKNOWN, Expected
from agentops.sdk.values.tag_writer import write_tagged
from agentops.sdk.values.tags import untagged

# As `who`, this puts a question to the task's submitter alone.
SUBMITTER = "submitter"
MAX_OPTIONS = 50
MAX_QUESTION_CHARS = 2000
JSON_TYPES = {str, int, float, bool, list, dict}


def require_question(question: str) -> None:
    """Refuse a question that is empty, too long or not text."""
    if not isinstance(question, str) or not 0 < len(question.strip()) <= MAX_QUESTION_CHARS:
        raise InvalidArguments(f"A question is text of 1 to {MAX_QUESTION_CHARS:,} characters.")


def mistake_in_who(who: object) -> str | None:
    """Return what is wrong with the value that says whom a question is for, if anything is."""
    if who is None or (isinstance(who, str) and who.strip()):
        return None
    return f'is "{SUBMITTER}" or the name of a group; got {who!r}.'


class Choices:
    """The options of one question, in three forms that have the same order."""

    def __init__(self, options: Iterable[Any]) -> None:
        # The workflow's own objects.
        self.values = list(options or ())
        if isinstance(options, str) or len(self.values) > MAX_OPTIONS:
            raise InvalidArguments(f"options is a list of up to {MAX_OPTIONS} answers.")
        # Their plain JSON, which a replay must repeat.
        self.plain = [UNTYPED.encode(value) for value in self.values]
        # What the person picks from.
        self.shown = self._forms_to_show()

    def read_answer(self, answer: Json) -> Any:
        """Return the option that was picked, or an amended one in the type of the options.

        So an answer to a choice of Money is Money. Raises Unstorable if it does not fit.
        """
        # A question that was stored without tags is answered without them.
        for forms in (self.shown, self.plain):
            for value, form in zip(self.values, forms, strict=True):
                if digest(form) == digest(answer):
                    return value
        types = {type(value) for value in self.values}
        if len(types) != 1 or types <= JSON_TYPES:
            return answer
        return Codec(types.pop()).decode(answer)

    def _forms_to_show(self) -> list[Json]:
        """Return each option's JSON, with tags where plain JSON would mislead the person.

        That is so if different options have the same JSON, or if a field is missing from it.
        """
        values_by_digest: dict[str, list[Any]] = {}
        for value, plain in zip(self.values, self.plain, strict=True):
            values_by_digest.setdefault(digest(plain), []).append(value)
        shown = []
        for value, plain in zip(self.values, self.plain, strict=True):
            twins = values_by_digest[digest(plain)]
            if all(twin is value or is_same(value, twin, UNKNOWN) for twin in twins):
                shown.append(_with_hidden_fields(value, plain))
            else:
                shown.append(write_tagged(value, ABSENT, ABSENT, Expected(type(value), exact=True)))
        return shown


def _with_hidden_fields(value: Any, plain: Json) -> Json:
    """Return the tagged JSON of a model whose serializer hides a field, and otherwise `plain`."""
    # An option that cannot be stored can still be picked, because the workflow has the object.
    with suppress(Unstorable):
        stored = Codec(type(value)).store(value) if isinstance(value, BaseModel) else plain
        if untagged(stored, with_hidden=True) != untagged(stored):
            return stored
    return plain
