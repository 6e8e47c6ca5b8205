"""The tool that asks a model for its next reply.

Its step takes only the turn's number as input, and stores only the reply. The conversation is not
stored, because a replay can build it again.

`providers` is imported inside the methods, because importing pydantic-ai takes seconds.
"""

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

from agentops.agents.conversation import RequestToModel
from agentops.agents.offered_tools import find_flaws
from agentops.agents.stop_conditions import Price
from agentops.sdk.durations import Duration
from agentops.sdk.errors import Permanent
from agentops.sdk.replies import Reply
from agentops.sdk.tools import Tool

if TYPE_CHECKING:
    from pydantic_ai.models import Model


@dataclass(frozen=True)
class DeferredModel:
    """A pydantic-ai model that is built only when it is used.

    Every process imports the apps as it starts, and an app that builds a model object would make
    each of them import pydantic-ai.
    """

    model_name: str
    build: "Callable[[], Model]"


class ModelTool(Tool[..., Reply]):
    """One model of one agent.

    It is named for its place in the agent, such as "clerk.model". So a deploy can give the agent
    another model, and that one takes over the waiting tasks.
    """

    is_built_in = True

    def __init__(
        self,
        name: str,
        model: "Model | DeferredModel | str",
        timeout: Duration,
        price: Price | None,
    ) -> None:
        super().__init__(_refuse_direct_call, name=name, effect="read", timeout=timeout)
        self.model = model
        self.price = price
        self.loop_allowed = True

    def sentence(self, input: Mapping[str, Any]) -> str:
        """Return the summary of the step."""
        return f"Ask {model_name(self.model)}"

    def for_request(
        self, request: RequestToModel, fallbacks: "Sequence[ModelTool]" = ()
    ) -> "ModelTool":
        """Return a copy of this tool that sends this request when it is called."""
        bound = copy(self)
        bound.fn = partial(self._send, request)
        bound.fallbacks = [fallback.for_request(request) for fallback in fallbacks]
        return bound

    def why_unusable(self) -> str | None:
        """Return a problem that shows without sending a request, such as a missing key."""
        from agentops.agents import providers

        try:
            providers.resolve_model(self._built_model())
        except Permanent as error:
            return str(error)
        return None

    def _send(self, request: RequestToModel, turn: int) -> Reply:
        """Ask the model, and return its reply with at most one flaw for each call in it."""
        from agentops.agents import providers

        reply = providers.send(self._built_model(), request, self.timeout, self.price)
        already_flawed = {flaw.call for flaw in reply.flaws}
        flaws = find_flaws(reply, request.offered_tools)
        more_flaws = [flaw for flaw in flaws if flaw.call not in already_flawed]
        return replace(reply, flaws=reply.flaws + more_flaws)

    def _built_model(self) -> "Model | str":
        return self.model.build() if isinstance(self.model, DeferredModel) else self.model


def model_name(model: "Model | DeferredModel | str") -> str:
    """Return the name of a model, which is given by name or as a pydantic-ai object."""
    return model if isinstance(model, str) else model.model_name


def _refuse_direct_call(turn: int) -> Reply:
    # The annotations give the step its input and result types, so this cannot say NoReturn.
    raise Permanent("only its agent can ask a model")
