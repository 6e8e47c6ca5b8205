"""The messages between an agent and its model, and the wording of a call's outcome in them."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from agentops.agents.offered_tools import OfferedTool
from agentops.sdk import values
from agentops.sdk.errors import Denied, Expired, LoopDetected, SentBack, StepFailed
from agentops.sdk.http.url_masking import mask_urls
from agentops.sdk.replies import Proposal, Reply
from agentops.sdk.run import Checkpoint
from agentops.sdk.values import Json
from audit.redact import masked

# About 25,000 tokens. A checkpoint may hold ten times that, which few models could take twice.
MAX_RESULT_CHARS = 100_000
NOT_RUN = "Not run, because another part of your reply was unusable. Send it again if you want it."
DO_SOMETHING_ELSE = "Do something else. If you repeat yourself again, you will be stopped."
TURNS_LEFT_OUT = (
    "The start of this conversation is no longer available to you. "
    "Do not guess what was said or done there. Look it up with a tool, or ask."
)


@dataclass
class Exchange:
    """One reply of the model, and what the model gets in return."""

    reply: Reply
    # The outcome of each call that the reply proposes, by the call's id.
    results: dict[str, str] = field(default_factory=dict)
    # A message about the reply as a whole.
    remark: str = ""
    # The calls whose result is just `describe_outcome` of a step, and so can be built again.
    described: set[str] = field(default_factory=set)

    def explain_flaws(self) -> None:
        """Answer an unusable reply with what is wrong with it.

        None of its calls is run. The model will send the reply again, and the good calls would
        then be made twice.
        """
        flaw_by_call = {flaw.call: flaw.text for flaw in self.reply.flaws}
        self.results = {
            proposal.id: flaw_by_call.get(proposal.id, NOT_RUN) for proposal in self.reply.proposals
        }
        self.remark = flaw_by_call.get("", "")


@dataclass(frozen=True)
class Message:
    """One message of a request, in no provider's form."""

    role: Literal["user", "assistant", "tool"]
    text: str
    calls: list[Proposal] = field(default_factory=list)
    # The id of the call whose result it is.
    answers: str = ""


@dataclass(frozen=True)
class Turn:
    """The prompt of one task of a conversation, and its exchanges."""

    prompt: str
    exchanges: list[Exchange]

    def messages(self) -> Iterator[Message]:
        """Yield what the model reads of this turn, in order."""
        yield Message("user", self.prompt)
        for exchange in self.exchanges:
            calls = exchange.reply.proposals
            yield Message("assistant", exchange.reply.text, calls=calls)
            for call in calls:
                yield Message("tool", exchange.results[call.id], answers=call.id)
            if exchange.remark:
                yield Message("user", exchange.remark)

    def size(self) -> int:
        """Return about how many characters the model has to read."""
        parts = [[each.reply.parts, each.results, each.remark] for each in self.exchanges]
        return len(self.prompt) + len(values.as_text(parts))


@dataclass
class History:
    """The earlier turns that the model is sent, oldest first, and how many came before those."""

    turns: list[Turn] = field(default_factory=list)
    left_out: int = 0

    def later_half(self) -> "History":
        """Return it with at least one more turn left out."""
        count = (len(self.turns) + 1) // 2
        return History(self.turns[count:], self.left_out + count)


@dataclass
class Conversation:
    """This task's prompt, every exchange since, and the earlier turns."""

    prompt: str
    load_history: Callable[[], History] = History
    exchanges: list[Exchange] = field(default_factory=list)

    @cached_property
    def history(self) -> History:
        """It is loaded only when a request is sent, so a mere replay does not pay for it."""
        return self.load_history()

    def turns(self, history: History) -> list[Turn]:
        """Return these earlier turns, and then this one."""
        return [*history.turns, Turn(self.prompt, self.exchanges)]

    def call_ids(self) -> set[str]:
        """Return the ids of all the calls that the model has proposed."""
        exchanges = (each for turn in self.turns(self.history) for each in turn.exchanges)
        return {proposal.id for exchange in exchanges for proposal in exchange.reply.proposals}


@dataclass(frozen=True)
class RequestToModel:
    """Everything that is sent to a model at one time."""

    agent: str
    conversation: Conversation
    instructions: list[str]
    offered_tools: dict[str, OfferedTool]
    model_settings: Mapping[str, Any]
    is_streamed: bool


def describe_outcome(call: Checkpoint) -> str:
    """Return what the model reads about a call: any remarks, and then its result or error."""
    remarks = remarks_on(call)
    if call.error:
        return "\n".join([*remarks, _describe_failure(call.error)])
    result = text_for_model(call.output)
    return "\n".join([*remarks, f"Result: {result}"]) if remarks else result


def remarks_on(call: Checkpoint) -> list[str]:
    """Return a sentence for a reviewer's edit, for each comment, and for the step's note."""
    remarks = []
    if call.is_edited:
        remarks.append(f"A reviewer changed the arguments to {text_for_model(call.input)}")
    remarks += [f"The reviewer's comment: {comment}" for comment in call.comments]
    if call.note:
        remarks.append(call.note)
    return remarks


def text_for_model(value: Json) -> str:
    """Return the value as text, cut short if it is too long for a model."""
    text = values.as_text(value)
    excess = len(text) - MAX_RESULT_CHARS
    if excess > 0:
        return f"{text[:MAX_RESULT_CHARS]}\n[{excess:,} more characters are left out]"
    return text


def _describe_failure(error: Exception) -> str:
    # An exception may quote a URL or a header, and this text is sent to the model's provider.
    message = masked({"text": mask_urls(str(error))})["text"]
    if not isinstance(error, StepFailed):
        return f"It ran, so do not repeat it, but its result is lost. {message}"
    if isinstance(error, LoopDetected):
        return f"Not run. {message}. {DO_SOMETHING_ELSE}"
    if isinstance(error, Denied):
        return f"Not run. {message} Do not try to get the same done another way."
    if isinstance(error, SentBack):
        return "Not run: a reviewer sent it back for you to change."
    if isinstance(error, Expired):
        return "Not run: nobody reviewed it in time."
    return f"Error: {message}"
