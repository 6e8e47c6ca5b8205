"""What a model has been told and has said, and the words in which it is told."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

from agentops.agents.offered_tools import OfferedTool
from agentops.sdk import values
from agentops.sdk.errors import Denied, Expired, LoopDetected, SentBack, StepFailed
from agentops.sdk.http.url_masking import mask_urls
from agentops.sdk.replies import Reply
from agentops.sdk.run import Checkpoint
from agentops.sdk.values import Json
from audit.redact import masked

# About 25,000 tokens. A checkpoint may hold ten times that, which few models could take twice.
MAX_RESULT_CHARS = 100_000
NOT_RUN = "Not run, because another part of your reply was unusable. Send it again if you want it."
DO_SOMETHING_ELSE = "Do something else. If you repeat yourself again, you will be stopped."
REFUSED = {
    SentBack: "Not run: a reviewer sent it back for you to change.",
    Expired: "Not run: nobody reviewed it in time.",
}


@dataclass
class Exchange:
    """A reply, and what the model is told in return."""

    reply: Reply
    # One for each proposal, by its id.
    results: dict[str, str] = field(default_factory=dict)
    remark: str = ""

    def correct(self) -> None:
        """No part of a flawed reply is run, or sending it again would make its good calls twice."""
        said = {flaw.call: flaw.text for flaw in self.reply.flaws}
        self.results = {each.id: said.get(each.id, NOT_RUN) for each in self.reply.proposals}
        self.remark = said.get("", "")


@dataclass
class Conversation:
    prompt: str
    exchanges: list[Exchange] = field(default_factory=list)

    @property
    def ids(self) -> set[str]:
        return {each.id for exchange in self.exchanges for each in exchange.reply.proposals}


def told(call: Checkpoint) -> str:
    """What the model hears of a call: its result alone, unless there is more to say."""
    outcome = _failure(call.error) if call.error else as_text(call.output)
    if remarks := about(call):
        return "\n".join([*remarks, outcome if call.error else f"Result: {outcome}"])
    return outcome


def about(call: Checkpoint) -> list[str]:
    edit = [f"A reviewer changed the arguments to {as_text(call.input)}"] * call.is_edited
    said = [f"The reviewer's comment: {comment}" for comment in call.comments]
    return [*edit, *said, *filter(None, [call.note])]


def as_text(value: Json) -> str:
    text = values.as_text(value)
    if (rest := len(text) - MAX_RESULT_CHARS) > 0:
        return f"{text[:MAX_RESULT_CHARS]}\n[{rest:,} more characters are left out]"
    return text


def _failure(error: Exception) -> str:
    # An exception may quote a URL or a header, and this text leaves for the provider.
    message = masked({"text": mask_urls(str(error))})["text"]
    if not isinstance(error, StepFailed):
        return f"It ran, so do not repeat it, but its result is lost. {message}"
    if isinstance(error, LoopDetected):
        return f"Not run. {message}. {DO_SOMETHING_ELSE}"
    if isinstance(error, Denied):
        return f"Not run. {message} Do not try to get the same done another way."
    return REFUSED.get(type(error), f"Error: {message}")


@dataclass(frozen=True)
class TurnRequest:
    conversation: Conversation
    instructions: list[str]
    offers: dict[str, OfferedTool]
    settings: Mapping[str, Any]
    # US dollars for a million tokens, read and written.
    price: tuple[Decimal, Decimal] | None = None
