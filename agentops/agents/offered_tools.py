"""Describes tools to a model, and finds the flaws in a reply that calls them wrongly.

The docstrings of `ask_person` and `final_answer` are sent to the model as their descriptions.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any

from pydantic import Field, StringConstraints, WithJsonSchema

from agentops.sdk.errors import InvalidArguments, why_invalid
from agentops.sdk.questions import MAX_OPTIONS, MAX_QUESTION_CHARS
from agentops.sdk.replies import Flaw, Proposal, Reply
from agentops.sdk.signature import Signature
from agentops.sdk.tools import Tool
from agentops.sdk.values import Codec, Json, parse_json

# The built-in tools.
ASK_PERSON = "ask_person"
FINAL_ANSWER = "final_answer"
SUBMIT_PLAN = "submit_plan"
# An argument that is added to every tool that writes.
CONFIDENCE = "agent_confidence"
# The providers' bound for the name of a tool and the id of a call.
MAX_NAME_CHARS = 64

Question = Annotated[
    str,
    StringConstraints(strip_whitespace=True, min_length=1, max_length=MAX_QUESTION_CHARS),
    # With so large a `maxLength`, llama.cpp gives up its grammar for all of the tools.
    WithJsonSchema({"type": "string", "minLength": 1}),
]
CONFIDENCE_HELP = (
    "How sure you are that this call is right, from 0 to 1. A person checks it if you doubt."
)
_confidence_codec = Codec(Annotated[float, Field(ge=0, le=1, description=CONFIDENCE_HELP)] | None)


def ask_person(
    question: Question,
    options: Annotated[list[str], Field(max_length=MAX_OPTIONS)] | None = None,
) -> None:
    """Ask a person, and wait for the answer. An answer is information; it approves no call.

    Args:
        question: All that they need to know, and what you want from them.
        options: Answers to pick from, if there are only a few.
    """


def final_answer_signature(output_type: Any) -> Signature:
    """Return the signature of the built-in tool that takes an answer of this type."""

    def final_answer(answer: Any) -> None:
        """End the task with this answer. Call it alone, once you have seen every result."""

    final_answer.__annotations__["answer"] = output_type
    return Signature(FINAL_ANSWER, final_answer)


@dataclass(frozen=True)
class OfferedTool:
    """A tool as a model sees it."""

    signature: Signature
    # None for `ask_person` and `final_answer`, which the agent's loop runs itself.
    tool: Tool[..., Any] | None = None

    @cached_property
    def description(self) -> str:
        """The tool's docstring, without the part about its arguments."""
        docstring = self.signature.docstring
        parts = [docstring.description]
        if docstring.returns:
            parts.append(f"Returns: {docstring.returns.description}")
        return "\n\n".join(part.strip() for part in parts if part)

    @cached_property
    def schema(self) -> dict[str, Json]:
        """The JSON schema of its arguments, with their descriptions from the docstring."""
        added = {CONFIDENCE: _confidence_codec} if self._takes_confidence else {}
        return self.signature.json_schema(self.signature.descriptions, added)

    def split_confidence(self, args: Mapping[str, Json]) -> tuple[dict[str, Json], float | None]:
        """Return the tool's own arguments, and the confidence that the model gave with them."""
        own_args = dict(args)
        confidence = own_args.pop(CONFIDENCE, None) if self._takes_confidence else None
        try:
            return own_args, _confidence_codec.decode(confidence)
        except ValueError:
            raise InvalidArguments(f"{CONFIDENCE} is a number from 0 to 1.") from None

    @property
    def _takes_confidence(self) -> bool:
        return self.tool is not None and self.tool.effect != "read"


def safe_name(name: str) -> str:
    """Return the name in a form that every provider accepts for a tool or for a call's id."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)[:MAX_NAME_CHARS] or "_"


def find_flaws(reply: Reply, tools: Mapping[str, OfferedTool]) -> Iterator[Flaw]:
    """Yield what is wrong with the reply's calls, or with its text if it has no calls."""
    if not reply.proposals and (problem := _problem_with_text_answer(reply.text, tools)):
        yield Flaw("malformed", problem)
    for call in reply.proposals:
        if call.tool not in tools:
            known = f"The tools are: {', '.join(tools)}." if tools else "There are no tools."
            yield Flaw("unknown_tool", f"There is no tool {call.tool}. {known}", call.id)
        elif call.tool in (FINAL_ANSWER, SUBMIT_PLAN) and len(reply.proposals) > 1:
            yield Flaw("malformed", f"Call {call.tool} alone.", call.id)
        elif problem := _problem_with_arguments(call, tools[call.tool]):
            yield Flaw("malformed", f"Not run. {problem}", call.id)


def parse_text_answer(text: str) -> Json:
    """Parse a typed answer that the model wrote as text. Raises ValueError.

    Small models do that in place of calling `final_answer`, often inside a code block.
    """
    return parse_json(re.sub(r"\A```(?:json)?|```\Z", "", text))


def _problem_with_text_answer(text: str, tools: Mapping[str, OfferedTool]) -> str | None:
    if SUBMIT_PLAN in tools and re.search(r"""\bsteps["']?\s*:\s*[\[-]""", text):
        return f"Nothing has run. Hand your plan in by calling {SUBMIT_PLAN}."
    if FINAL_ANSWER not in tools:
        return None if text else "Your reply was empty. Call a tool, or give your answer."
    try:
        _validate(tools[FINAL_ANSWER].signature, {"answer": parse_text_answer(text)})
    except Exception:  # The app's own validators may raise anything.
        return f"Give your answer by calling {FINAL_ANSWER}."
    return None


def _problem_with_arguments(call: Proposal, tool: OfferedTool) -> str | None:
    try:
        args, _ = tool.split_confidence(call.args)
        _validate(tool.signature, args)
    except Exception as error:  # The app's own validators may raise anything.
        return why_invalid(error)
    return None


def _validate(signature: Signature, args: Mapping[str, Json]) -> None:
    """Raise if a model's arguments do not fit, or use a tag to set what a model may not."""
    signature.check_from_outside(args)
    signature.input(args)
