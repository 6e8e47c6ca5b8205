"""What a model may call, how each is described to it, and whether a reply keeps to that."""

import inspect
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any

from pydantic import Field, StringConstraints

from agentops.sdk.errors import InvalidArguments, why_invalid
from agentops.sdk.questions import MAX_OPTIONS, MAX_QUESTION_CHARS
from agentops.sdk.replies import Flaw, Proposal, Reply
from agentops.sdk.signature import Signature
from agentops.sdk.tools import Tool
from agentops.sdk.values import Codec, Json, parse_json

ASK_PERSON, FINAL_ANSWER, SUBMIT_PLAN = "ask_person", "final_answer", "submit_plan"
CONFIDENCE = "agent_confidence"
# The providers' bound for the name of a tool and the id of a call.
MAX_NAME_CHARS = 64

Question = Annotated[
    str, StringConstraints(strip_whitespace=True, min_length=1, max_length=MAX_QUESTION_CHARS)
]
SURENESS = "How sure you are that this call is right, from 0 to 1. A person checks it if you doubt."
_confidence = Codec(Annotated[float, Field(ge=0, le=1, description=SURENESS)] | None)


def ask_person(
    question: Question,
    options: Annotated[list[str], Field(max_length=MAX_OPTIONS)] | None = None,
) -> None:
    """Ask a person, and wait for the answer. An answer is information; it approves no call.

    Args:
        question: All that they need to know, and what you want from them.
        options: Answers to pick from, if there are only a few.
    """


def answering(output: Any) -> Signature:
    def final_answer(answer: Any) -> None:
        """End the task with this answer. Call it alone, once you have seen every result."""

    final_answer.__annotations__["answer"] = output
    return Signature(FINAL_ANSWER, final_answer)


@dataclass(frozen=True)
class OfferedTool:
    signature: Signature
    # None for those that the loop carries out itself.
    tool: Tool[..., Any] | None = None

    @property
    def takes_confidence(self) -> bool:
        return self.tool is not None and self.tool.effect != "read"

    @cached_property
    def description(self) -> str:
        return self._docstring[0]

    @cached_property
    def schema(self) -> dict[str, Json]:
        more = {CONFIDENCE: _confidence} if self.takes_confidence else {}
        return self.signature.json_schema(self._docstring[1], more)

    def split(self, args: Mapping[str, Json]) -> tuple[dict[str, Json], float | None]:
        """The tool's arguments, and the confidence that the model states beside them."""
        own = dict(args)
        try:
            stated = own.pop(CONFIDENCE, None) if self.takes_confidence else None
            return own, _confidence.decode(stated)
        except ValueError:
            raise InvalidArguments(f"{CONFIDENCE} is a number from 0 to 1.") from None

    @cached_property
    def _docstring(self) -> tuple[str, dict[str, str]]:
        import docstring_parser

        found = docstring_parser.parse(inspect.getdoc(self.signature.fn) or "")
        returns = found.returns and f"Returns: {found.returns.description}"
        text = "\n\n".join(part.strip() for part in (found.description, returns) if part)
        return text, {each.arg_name: each.description or "" for each in found.params}


def safe_name(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)[:MAX_NAME_CHARS] or "_"


def flaws(reply: Reply, offers: Mapping[str, OfferedTool]) -> Iterator[Flaw]:
    if not reply.proposals and (problem := _as_an_answer(reply.text, offers)):
        yield Flaw("malformed", problem)
    for each in reply.proposals:
        if each.tool not in offers:
            known = f"The tools are: {', '.join(offers)}." if offers else "There are no tools."
            yield Flaw("unknown_tool", f"There is no tool {each.tool}. {known}", each.id)
        elif each.tool in (FINAL_ANSWER, SUBMIT_PLAN) and len(reply.proposals) > 1:
            yield Flaw("malformed", f"Call {each.tool} alone.", each.id)
        elif problem := _as_a_call(each, offers[each.tool]):
            yield Flaw("malformed", f"Not run. {problem}", each.id)


def answer_in(text: str) -> Json:
    """Small models write a typed answer as text, often in a code block. Raises ValueError."""
    return parse_json(re.sub(r"\A```(?:json)?|```\Z", "", text))


def _as_an_answer(text: str, offers: Mapping[str, OfferedTool]) -> str | None:
    if SUBMIT_PLAN in offers and re.search(r"""\bsteps["']?\s*:\s*[\[-]""", text):
        return f"Nothing has run. Hand your plan in by calling {SUBMIT_PLAN}."
    if FINAL_ANSWER not in offers:
        return None if text else "Your reply was empty. Call a tool, or give your answer."
    try:
        _check(offers[FINAL_ANSWER].signature, {"answer": answer_in(text)})
    except Exception:  # Also the app's own validators.
        return f"Give your answer by calling {FINAL_ANSWER}."
    return None


def _as_a_call(proposal: Proposal, offer: OfferedTool) -> str | None:
    try:
        _check(offer.signature, offer.split(proposal.args)[0])
    except Exception as error:  # Also the app's own validators.
        return why_invalid(error)
    return None


def _check(signature: Signature, args: Mapping[str, Json]) -> None:
    """Raise if a model's arguments do not fit, or use a tag to set what a model may not."""
    signature.check_from_outside(args)
    signature.input(args)
