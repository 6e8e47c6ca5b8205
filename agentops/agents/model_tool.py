"""The tool that asks a model for its next reply.

Its step takes only the turn's number as input, and stores only the reply. The conversation is not
stored, because a replay can build it again. So can `recorded_requests`, for people to read.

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
from agentops.sdk.context import current_step
from agentops.sdk.durations import Duration
from agentops.sdk.errors import Permanent
from agentops.sdk.replies import Reply
from agentops.sdk.tools import Tool
from agentops.tasks.wording import Summary

if TYPE_CHECKING:
    from pydantic_ai.models import Model

# Later attempts ask for the whole reply, in case it is the streaming that fails.
STREAMED_ATTEMPTS = 2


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
        return Summary.ASK_MODEL(model=model_name(self.model))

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
        """Record the request, ask the model, and return its reply.

        While the provider refuses it as too long, it is sent again with half of its earlier turns.
        """
        # These import Django's models too, and `import agentops` has to work before those load.
        from agentops.agents import providers, recorded_requests
        from agentops.engine import progress

        step, history = current_step(), request.conversation.history
        model = providers.resolve_model(self._built_model())
        setup = recorded_requests.setup_of(request, model_name(self.model), model.settings)
        is_streamed = request.is_streamed and step.attempt <= STREAMED_ATTEMPTS
        on_text = partial(progress.store_draft, step) if is_streamed else None
        while True:
            version = recorded_requests.record(step, setup, request.conversation, history)
            try:
                reply = providers.send(model, request, history, self.timeout, self.price, on_text)
            except providers.TooLong:
                history = history.later_half()
            else:
                return _with_flaws(replace(reply, setup=version), request)

    def _built_model(self) -> "Model | str":
        return self.model.build() if isinstance(self.model, DeferredModel) else self.model


def model_name(model: "Model | DeferredModel | str") -> str:
    """Return the name of a model, which is given by name or as a pydantic-ai object."""
    return model if isinstance(model, str) else model.model_name


def _with_flaws(reply: Reply, request: RequestToModel) -> Reply:
    """Return the reply with at most one flaw for each call in it."""
    already_flawed = {flaw.call for flaw in reply.flaws}
    flaws = find_flaws(reply, request.offered_tools)
    more_flaws = [flaw for flaw in flaws if flaw.call not in already_flawed]
    return replace(reply, flaws=reply.flaws + more_flaws)


def _refuse_direct_call(turn: int) -> Reply:
    # The annotations give the step its input and result types, so this cannot say NoReturn.
    raise Permanent("only its agent can ask a model")
