"""Runs an agent: asks its model, makes the calls that it proposes, and gives it their results.

This is ordinary workflow code, so a replay runs it again from the top. One turn goes like this:

1. If a budget is spent, the agent is stopped.
2. The model is asked, as a step. If it is down, the engine tries the fallback models.
3. An unusable reply is explained to the model. After too many in a row, the next model takes over.
4. A reply with an answer ends the run.
5. Otherwise each proposed call is made, in order. It is a question to a person, a plan, or a call
   of one of the app's tools. A call that people have just blocked is not put to them again.

If no model is left, the agent gives its preset answer, or an operator is asked.

A deploy may change the agent while its task waits. So wherever the agent's options decide the next
step, the loop first looks at what an earlier run has recorded there, and follows that.
"""

from collections import Counter
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from agentops.agents import history
from agentops.agents.config import AgentConfig
from agentops.agents.conversation import (
    DO_SOMETHING_ELSE,
    Conversation,
    Exchange,
    RequestToModel,
    describe_outcome,
    remarks_on,
    text_for_model,
)
from agentops.agents.model_tool import model_name
from agentops.agents.offered_tools import (
    ASK_PERSON,
    FINAL_ANSWER,
    SUBMIT_PLAN,
    OfferedTool,
    parse_text_answer,
    safe_name,
)
from agentops.agents.plans.interpreter import PlanInterpreter
from agentops.agents.plans.planner import PLAN_STEP_LABEL
from agentops.agents.stop_conditions import RepeatGuard, Spending, StopKind, stop_error
from agentops.guards.loops import fingerprint
from agentops.sdk.errors import Expired, InvalidArguments, Rejected, SentBack, StepFailed
from agentops.sdk.replies import MODEL_LABEL, PROPOSAL_LABEL, Flaw, Proposal, Reply
from agentops.sdk.run import Checkpoint, Run
from agentops.sdk.tools import Tool
from agentops.sdk.values import Codec, Json, digest
from agentops.tasks.errors import ErrorText, text_of
from agentops.tasks.models import BLOCKING_ERRORS


class FlawRetries(NamedTuple):
    """How many unusable replies in a row one model may mend, and the pause before each try."""

    retries: int
    pause_seconds: int


RETRIES_BY_FLAW_KIND = {
    "malformed": FlawRetries(retries=3, pause_seconds=1),
    "unknown_tool": FlawRetries(retries=2, pause_seconds=0),
}
_reply_codec = Codec(Reply)


@dataclass(frozen=True)
class Answer:
    """The agent's final answer. It has a wrapper because None may be the answer."""

    value: Any


class NoModelLeft(Exception):
    """Every model is down, or has used up its retries."""


class AgentLoop:
    """One run of an agent, from its prompt to its answer."""

    def __init__(self, config: AgentConfig, run: Run, prompt: str) -> None:
        self.config = config
        self.run = run
        self.conversation = Conversation(
            prompt, partial(history.load, run.task_id, config.name, config.history_chars)
        )
        self.spending = Spending(config.budget)
        self.repeat_guard = RepeatGuard()
        self.models_left = list(config.models)
        # By the name of the model's tool and the kind of flaw.
        self.flaws_in_a_row: Counter[tuple[str, str]] = Counter()
        self.is_planning = config.planner is not None
        self.turn_number = 0
        # The position of the step that last asked the model.
        self.turn_position = 0

    def run_until_answer(self) -> Any:
        """Take turns until there is an answer, and return it. Raises Stopped."""
        while True:
            try:
                answer = self._take_turn()
            except NoModelLeft as error:
                answer = self._answer_without_model(ErrorText.NO_MODEL_LEFT(cause=text_of(error)))
            if answer:
                return answer.value

    def _take_turn(self) -> Answer | None:
        """Ask the model once, and act on its reply. Returns None if it has not answered yet."""
        model_tool_name, reply = self._ask_model()
        exchange = Exchange(reply)
        self.conversation.exchanges.append(exchange)
        if reply.flaws:
            exchange.explain_flaws()
            self._retry_or_switch_model(model_tool_name, reply.flaws[0])
            return None
        self.flaws_in_a_row.clear()
        if not reply.proposals:
            is_typed = self.config.has_typed_answer
            return self._decode_answer(parse_text_answer(reply.text) if is_typed else reply.text)
        for proposal in reply.proposals:
            if proposal.tool == FINAL_ANSWER:
                return self._decode_answer(proposal.args["answer"])
            with self.run.because(reply.text or self.run.blocks.reasoning):
                exchange.results[proposal.id] = self._run_proposal(proposal)
        return None

    def _spend_step(self) -> None:
        """Count one step. Raises Stopped if a budget is spent.

        This comes before a tool's call too, because the model would never read that call's result.
        """
        # A budget that a deploy has lowered must not stop a replay before its recorded steps.
        # A recorded note is the one that an earlier run left here when it was stopped.
        may_stop = self.run.upcoming is None or self._next_recorded_is("run.note")
        if may_stop and (error := self.spending.budget_error()):
            self.run.note(text_of(error))
            error.position = self.run.position
            raise error
        self.spending.steps += 1

    def _next_recorded_is(self, tool_name: str) -> bool:
        return self.run.upcoming is not None and self.run.upcoming.tool == tool_name

    def _decode_answer(self, given: Any) -> Answer:
        """Return the answer as the agent's output type. Raises InvalidArguments."""
        return Answer(self.config.answer_signature.decode({"answer": given})["answer"])

    # Asking the model

    def _ask_model(self) -> tuple[str, Reply]:
        """Return the name of the model's tool that replied, and its reply."""
        self._spend_step()
        self.turn_number += 1
        config = self.config
        request = RequestToModel(
            config.name,
            self.conversation,
            config.instruction_parts(),
            config.offered_tools(is_planning=self.is_planning),
            config.model_settings,
            config.is_streamed,
        )
        with self.run.within(
            label=MODEL_LABEL,
            planning=self.is_planning,
            escalating=False,
            # An agent that has a preset answer does not wait for an open breaker.
            optional=config.preset_answer is not None,
        ):
            fallbacks = self.models_left[1:] if config.uses_fallbacks else []
            tool = self.models_left[0].for_request(request, fallbacks)
            call = self.run.checkpoint(tool, {"turn": self.turn_number})
        self.turn_position = self.run.position
        if call.error and isinstance(call.error, tuple(BLOCKING_ERRORS.values())):
            reason = ErrorText.AGENT_MAY_NOT_ASK(cause=text_of(call.error))
            raise stop_error(StopKind.REFUSED, reason, self.turn_position)
        if call.error:
            raise NoModelLeft(text_of(call.error))
        reply: Reply = _reply_codec.decode(call.output)
        self.spending.add(reply.usage)
        return call.tool, reply

    def _retry_or_switch_model(self, model_tool_name: str, flaw: Flaw) -> None:
        """Count an unusable reply, and drop the model after too many. Raises NoModelLeft."""
        retries, pause_seconds = RETRIES_BY_FLAW_KIND[flaw.kind]
        self.flaws_in_a_row[model_tool_name, flaw.kind] += 1
        if self.flaws_in_a_row[model_tool_name, flaw.kind] <= retries:
            if pause_seconds:
                self.run.sleep(pause_seconds)
            return
        names = [tool.name for tool in self.models_left]
        # A deploy may have removed the model that replied.
        index = names.index(model_tool_name) if model_tool_name in names else 0
        dropped = model_name(self.models_left[index].model)
        reason = ErrorText.UNUSABLE_REPLIES(model=dropped, count=retries + 1, flaw=flaw.text)
        self.models_left = self.models_left[index + 1 :]
        may_fall_back = self.models_left and (self.config.uses_fallbacks or self.run.upcoming)
        if not may_fall_back or self._next_recorded_is("run.escalate"):
            raise NoModelLeft(reason)
        stand_in = model_name(self.models_left[0].model)
        self.run.degrade(ErrorText.MODEL_STOOD_IN(model=stand_in, cause=reason))

    def _answer_without_model(self, reason: str) -> Answer | None:
        """Return the preset answer or an operator's. None means that they chose to try again."""
        preset = self.config.preset_answer
        if preset is not None and not self._next_recorded_is("run.escalate"):
            self.run.degrade(ErrorText.PRESET_ANSWER_GIVEN(cause=reason))
            return self._decode_answer(preset)
        problem = reason
        while (supplied := self.run.escalate(problem)) is not None:
            try:
                is_typed = self.config.has_typed_answer
                answer = self._decode_answer(supplied if is_typed else text_for_model(supplied))
            except InvalidArguments as error:
                problem = ErrorText.OPERATORS_ANSWER_UNFIT(mistake=error, cause=reason)
            else:
                self.run.degrade(ErrorText.OPERATORS_ANSWER_GIVEN(cause=reason))
                return answer
        self.models_left = list(self.config.models)
        self.flaws_in_a_row.clear()
        return None

    # Making the calls that it proposes

    def _run_proposal(self, proposal: Proposal) -> str:
        """Make one proposed call, and return what the model reads about its outcome."""
        self._spend_step()
        # By this label, a later turn of the conversation finds what came of the proposal.
        label = PROPOSAL_LABEL + proposal.id
        if proposal.tool == ASK_PERSON:
            with self.run.within(label=label):
                return self._ask_person(**proposal.args)
        # The tool can be missing only if a deploy came between the reply and the call.
        offered = self.config.offered_tools(is_planning=self.is_planning).get(proposal.tool)
        offered = offered or self._stand_in_for_removed_tool(proposal)
        if offered is None or offered.tool is None:
            return f"Not run. There is no longer a tool {proposal.tool}."
        is_plan = proposal.tool == SUBMIT_PLAN
        try:
            args, confidence = offered.split_confidence(proposal.args)
            with (
                self.run.because(self.run.blocks.reasoning, confidence=confidence),
                self.run.within(label=PLAN_STEP_LABEL if is_plan else label),
            ):
                call = self._call_tool(offered.tool, args)
        except InvalidArguments as error:
            return f"Not run. {error}"
        if call is None:
            return f"Not run: this same call was refused before. {DO_SOMETHING_ELSE}"
        if is_plan:
            return self._run_plan(call)
        self.conversation.exchanges[-1].described.add(proposal.id)
        return describe_outcome(call)

    def _stand_in_for_removed_tool(self, proposal: Proposal) -> OfferedTool | None:
        """Return an empty tool with which to replay a finished call, if this proposal made one."""
        recorded = self.run.upcoming
        if not (recorded and recorded.is_finished and safe_name(recorded.tool) == proposal.tool):
            return None
        stand_in: Tool[..., Any] = Tool(lambda **_: None, name=recorded.tool)
        return OfferedTool(stand_in.signature, stand_in)

    def _call_tool(self, tool: Tool[..., Any], args: dict[str, Json]) -> Checkpoint | None:
        """Call the tool. Returns None, and asks nobody, if this same call has just been blocked."""
        call_fingerprint = fingerprint(tool, args)
        earlier_block = self.repeat_guard.earlier_block(call_fingerprint)
        # A stored conversation may have made the call all the same, because the first release
        # ignored volatile keys only at the top level. A replay has to make it too.
        if earlier_block and not self.run.is_next_recorded(tool, args):
            self.repeat_guard.warn_or_stop(earlier_block, self.turn_position)
            return None
        call = self.run.checkpoint(tool, args)
        if isinstance(call.error, Rejected):
            raise call.error
        self.repeat_guard.record(tool.name, call_fingerprint, call.error, self.turn_position)
        # Sending back is part of the work, and so is looking for something that is not there.
        is_minor = isinstance(call.error, SentBack) or tool.effect == "read"
        if isinstance(call.error, StepFailed) and not is_minor:
            self.run.shortfalls.append(call.error)
        return call

    def _ask_person(self, question: str, options: list[str] | None = None) -> str:
        """Put the model's question to a person, and return what the model reads."""
        timeout, who = self.config.question_timeout, self.config.ask
        try:
            answer = self.run.ask(question, options=options or (), timeout=timeout, who=who)
        except Expired as error:
            self.run.shortfalls.append(error)
            self.repeat_guard.record(ASK_PERSON, digest(question), error, self.turn_position)
            return "Nobody answered in time."
        self.repeat_guard.record(ASK_PERSON, digest(question), None, self.turn_position)
        self.repeat_guard.forget_blocked_calls()
        return text_for_model(answer)

    def _run_plan(self, submission: Checkpoint) -> str:
        """Run the plan of a `submit_plan` call if it was allowed. Returns what the model reads."""
        if isinstance(submission.error, SentBack):
            return describe_outcome(submission)
        if submission.error:
            raise submission.error
        interpreter = PlanInterpreter(self.run, submission.input["plan"], input={})
        try:
            interpreter.run_steps()
        except SentBack:
            ended = "A reviewer sent a call back, so the plan stopped there. You may plan the rest."
        else:
            ended = "The plan has run."
            self.is_planning = False
        lines = remarks_on(submission)
        lines.append(f"{ended} By step: {text_for_model(interpreter.outcomes())}")
        for step_id, call in interpreter.calls.items():
            lines += [f"{step_id}: {remark}" for remark in remarks_on(call)]
        return "\n".join(lines)
