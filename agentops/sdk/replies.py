"""A model's reply, which is the checkpoint of the step that asked it."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Literal

from agentops.sdk.values import Json

# The label of a step that asks a model.
MODEL_LABEL = ":model"
# The label of a step that a model has proposed starts with this, and ends with the proposal's id.
PROPOSAL_LABEL = ":proposal:"
# A part of the name of the tool that asks an agent's fallback model.
FALLBACK_MODEL = "fallback_model"


@dataclass(frozen=True)
class Usage:
    """The tokens and the cost of one reply, or of several added up."""

    input_tokens: int = 0
    output_tokens: int = 0
    # In US dollars, of the replies that have a price. `unpriced` counts the others.
    cost: Decimal = Decimal(0)
    unpriced: int = 0

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    @property
    def known_cost(self) -> Decimal | None:
        """The cost of the replies that have a price, or None if 0 would pass for the whole cost."""
        return None if self.unpriced and not self.cost else self.cost

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cost + other.cost,
            self.unpriced + other.unpriced,
        )


@dataclass(frozen=True)
class Proposal:
    """A call that a model asks for. Its id is unique within the conversation."""

    id: str
    tool: str
    args: dict[str, Json]


@dataclass(frozen=True)
class Flaw:
    """Why a reply cannot be used. `call` is the id of the proposal, if it is about one."""

    kind: Literal["malformed", "unknown_tool"]
    text: str
    call: str = ""


@dataclass(frozen=True)
class Reply:
    """What a model has answered: text, proposed calls, or both."""

    model: str
    provider: str | None
    # Kept as pydantic-ai writes them, because a provider wants its ids and signatures back.
    parts: list[dict[str, Json]]
    usage: Usage
    # These are stored, so that a replay takes the same path even if the tools have changed.
    flaws: list[Flaw] = field(default_factory=list)
    # How many of its conversation's first turns the model was not sent.
    turns_left_out: int = 0
    # The version of the instructions, model, settings and tools. See `agents.recorded_requests`.
    setup: str = ""

    @property
    def text(self) -> str:
        return join_texts(part["content"] for part in self.parts if part["part_kind"] == "text")

    @property
    def proposals(self) -> list[Proposal]:
        calls = (part for part in self.parts if part["part_kind"] == "tool-call")
        return [Proposal(call["tool_call_id"], call["tool_name"], call["args"]) for call in calls]


def join_texts(texts: Iterable[str]) -> str:
    """Return the text parts of a reply as one text."""
    return "\n\n".join(texts).strip()
