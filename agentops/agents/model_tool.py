"""Asking a model, as a tool. Its step takes only the turn's number, and stores only the reply."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import replace
from decimal import Decimal
from functools import partial
from typing import TYPE_CHECKING, Any

from agentops.agents import offered_tools
from agentops.agents.conversation import TurnRequest
from agentops.sdk.durations import Duration
from agentops.sdk.errors import Permanent
from agentops.sdk.replies import Reply
from agentops.sdk.tools import Tool

if TYPE_CHECKING:
    from pydantic_ai.models import Model


def _outside_its_agent(turn: int) -> Reply:
    raise Permanent("only its agent can ask a model")


class ModelTool(Tool[..., Reply]):
    """Named for its place in the agent, so that another model can take over a waiting task."""

    is_built_in = True

    def __init__(
        self,
        name: str,
        model: "Model | str",
        timeout: Duration,
        price: tuple[Decimal, Decimal] | None,
    ) -> None:
        super().__init__(_outside_its_agent, name=name, effect="read", timeout=timeout)
        self.model, self.price, self.loop_allowed = model, price, True

    def sentence(self, input: Mapping[str, Any]) -> str:
        return f"Ask {model_name(self.model)}"

    def about(self, request: TurnRequest, fallbacks: "Sequence[ModelTool]" = ()) -> "ModelTool":
        """A copy that sends this request."""
        bound = copy(self)
        bound.fn = partial(self._ask, replace(request, price=self.price))
        bound.fallbacks = [each.about(request) for each in fallbacks]
        return bound

    def why_unusable(self) -> str | None:
        """What is known without a request, such as a missing key."""
        from agentops.agents import providers

        try:
            providers.resolve(self.model)
        except Permanent as error:
            return str(error)
        return None

    def _ask(self, request: TurnRequest, turn: int) -> Reply:
        from agentops.agents import providers

        reply = providers.send(self.model, request, self.timeout)
        seen = {flaw.call for flaw in reply.flaws}
        more = [
            flaw for flaw in offered_tools.flaws(reply, request.offers) if flaw.call not in seen
        ]
        return replace(reply, flaws=reply.flaws + more)


def model_name(model: "Model | str") -> str:
    return model if isinstance(model, str) else model.model_name
