"""One run of an agent: ask a model, make the calls that it proposes, tell it what came of them."""

from collections import Counter
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from agentops.agents import conversation, offered_tools
from agentops.agents.conversation import Conversation, Exchange, TurnRequest
from agentops.agents.model_tool import model_name
from agentops.agents.offered_tools import ASK_PERSON, FINAL_ANSWER, SUBMIT_PLAN, OfferedTool
from agentops.agents.plans.interpreter import PlanInterpreter
from agentops.agents.plans.planner import PLAN_STEP_LABEL
from agentops.agents.stop_conditions import Repeats, Spending, stop
from agentops.sdk.errors import Denied, Expired, InvalidArguments, Rejected, SentBack, StepFailed
from agentops.sdk.replies import MODEL_LABEL, Proposal, Reply
from agentops.sdk.run import Checkpoint, Run
from agentops.sdk.tools import Tool
from agentops.sdk.values import Codec, Json, digest

if TYPE_CHECKING:
    from agentops.agents.definition import Agent

# By the kind of flaw: the retries that one model gets in a row, and the seconds between them.
RETRIES = {"malformed": (3, 1), "unknown_tool": (2, 0)}
_reply = Codec(Reply)


@dataclass(frozen=True)
class Answer:
    value: Any


class NoModel(Exception):
    """Every model is down, or out of retries."""


class Loop:
    def __init__(self, agent: "Agent", run: Run, prompt: str) -> None:
        self.agent, self.run = agent, run
        self.conversation = Conversation(prompt)
        self.spending, self.repeats = Spending(agent.budget), Repeats()
        self.models = list(agent.models)
        self.flaws: Counter[tuple[str, str]] = Counter()
        self.is_planning = agent.planner is not None
        self.turn = self.asked_at = 0

    def finish(self) -> Any:
        while True:
            try:
                answer = self._take_a_turn()
            except NoModel as why:
                answer = self._do_without(f"No model is left. {why}")
            if answer:
                return answer.value

    def _take_a_turn(self) -> Answer | None:
        asked, reply = self._ask()
        self.conversation.exchanges.append(exchange := Exchange(reply))
        if reply.flaws:
            exchange.correct()
            self._count_flaw(asked, reply)
            return None
        self.flaws.clear()
        if not reply.proposals:
            is_typed = self.agent.output is not str
            return self._answer(offered_tools.answer_in(reply.text) if is_typed else reply.text)
        for proposal in reply.proposals:
            if proposal.tool == FINAL_ANSWER:
                return self._answer(proposal.args["answer"])
            with self.run.because(reply.text or self.run.blocks.reasoning):
                exchange.results[proposal.id] = self._carry_out(proposal)
        return None

    def _take_a_step(self) -> None:
        """Before a tool's call too: the model would never hear what came of it."""
        # A budget that has since been lowered does not stop a replay short.
        is_new = self.run.upcoming is None or self._recorded("run.note")
        if is_new and (stopped := self.spending.objection()):
            self.run.note(str(stopped))
            stopped.position = self.run.position
            raise stopped
        self.spending.steps += 1

    def _recorded(self, tool: str) -> bool:
        return self.run.upcoming is not None and self.run.upcoming.tool == tool

    def _ask(self) -> tuple[str, Reply]:
        """Returns the name of the model's tool, and its reply."""
        self._take_a_step()
        self.turn += 1
        agent = self.agent
        instructions, offered = agent.brief(is_planning=self.is_planning)
        request = TurnRequest(self.conversation, instructions, offered, agent.settings)
        # With a preset answer at hand, an open breaker is not waited for.
        blocks = {"escalating": False, "optional": agent.preset is not None}
        with self.run.within(label=MODEL_LABEL, planning=self.is_planning, **blocks):
            tool = self.models[0].about(request, self.models[1:])
            call = self.run.checkpoint(tool, {"turn": self.turn})
        self.asked_at = self.run.position
        if isinstance(call.error, Rejected | SentBack | Expired | Denied):
            raise stop("Refused", f"it may not ask its model: {call.error}", self.asked_at)
        if call.error:
            raise NoModel(call.error)
        reply: Reply = _reply.decode(call.output)
        self.spending.add(reply.usage)
        return call.tool, reply

    def _count_flaw(self, asked: str, reply: Reply) -> None:
        flaw = reply.flaws[0]
        retries, pause = RETRIES[flaw.kind]
        self.flaws[asked, flaw.kind] += 1
        if self.flaws[asked, flaw.kind] <= retries:
            if pause:
                self.run.sleep(pause)
            return
        spent = next((each for each in self.models if each.name == asked), self.models[0])
        why = f"{model_name(spent.model)} gave {retries + 1} unusable replies in a row: {flaw.text}"
        self.models = self.models[self.models.index(spent) + 1 :]
        if not self.models or self._recorded("run.escalate"):
            raise NoModel(why)
        self.run.degrade(f"{model_name(self.models[0].model)} stood in, after {why}")

    def _do_without(self, why: str) -> Answer | None:
        if self.agent.preset is not None and not self._recorded("run.escalate"):
            self.run.degrade(f"This is the agent's preset answer. {why}")
            return self._answer(self.agent.preset)
        problem = why
        while (supplied := self.run.escalate(problem)) is not None:
            try:
                is_typed = self.agent.output is not str
                answer = self._answer(supplied if is_typed else conversation.as_text(supplied))
            except InvalidArguments as error:
                problem = f"The answer that was supplied does not fit: {error} {why}"
            else:
                self.run.degrade(f"An operator supplied the answer. {why}")
                return answer
        self.models = list(self.agent.models)
        self.flaws.clear()
        return None

    def _answer(self, given: Any) -> Answer:
        return Answer(self.agent.answering.decode({"answer": given})["answer"])

    def _carry_out(self, proposal: Proposal) -> str:
        self._take_a_step()
        if proposal.tool == ASK_PERSON:
            return self._put_to_a_person(**proposal.args)
        offer = self.agent.brief(is_planning=self.is_planning)[1].get(proposal.tool)
        offer = offer or self._as_recorded(proposal)
        # Either of these follows a deploy that came between the reply and the call.
        if offer is None or offer.tool is None:
            return f"Not run. There is no longer a tool {proposal.tool}."
        try:
            args, confidence = offer.split(proposal.args)
            label = PLAN_STEP_LABEL if proposal.tool == SUBMIT_PLAN else ""
            reason = self.run.blocks.reasoning
            with self.run.because(reason, confidence=confidence), self.run.within(label=label):
                call = self._call(offer.tool, args)
        except InvalidArguments as error:
            return f"Not run. {error}"
        if call is None:
            return f"Not run: this same call was refused before. {conversation.DO_SOMETHING_ELSE}"
        return self._follow(call) if proposal.tool == SUBMIT_PLAN else conversation.told(call)

    def _as_recorded(self, proposal: Proposal) -> OfferedTool | None:
        """Stands for a tool that the agent has used, and has since lost."""
        past = self.run.upcoming
        if not (past and past.is_finished and offered_tools.safe_name(past.tool) == proposal.tool):
            return None
        gone: Tool[..., Any] = Tool(lambda **_: None, name=past.tool)
        return OfferedTool(gone.signature, gone)

    def _call(self, tool: Tool[..., Any], args: dict[str, Json]) -> Checkpoint | None:
        """None if reviewers have just refused the same call, and are not asked again."""
        fingerprint = digest([tool.name, {k: v for k, v in args.items() if k not in tool.volatile}])
        if refusal := self.repeats.earlier_refusal(fingerprint):
            self.repeats.warn(refusal, self.asked_at)
            return None
        call = self.run.checkpoint(tool, args)
        if isinstance(call.error, Rejected):
            raise call.error
        self.repeats.hear(tool.name, fingerprint, call.error, self.asked_at)
        # Sending back is part of the work, and so is looking for something that is not there.
        is_minor = isinstance(call.error, SentBack) or tool.effect == "read"
        if isinstance(call.error, StepFailed) and not is_minor:
            self.run.shortfalls.append(call.error)
        return call

    def _put_to_a_person(self, question: str, options: list[str] | None = None) -> str:
        try:
            answer = self.run.ask(question, options=options or (), timeout=self.agent.patience)
        except Expired as error:
            self.run.shortfalls.append(error)
            self.repeats.hear(ASK_PERSON, digest(question), error, self.asked_at)
            return "Nobody answered in time."
        self.repeats.hear(ASK_PERSON, digest(question), None, self.asked_at)
        self.repeats.hear_from_a_person()
        return conversation.as_text(answer)

    def _follow(self, adopted: Checkpoint) -> str:
        if isinstance(adopted.error, SentBack):
            return conversation.told(adopted)
        if adopted.error:
            raise adopted.error
        following = PlanInterpreter.of(self.run, adopted.input["plan"], {})
        try:
            following.follow()
            self.is_planning, ended = False, "The plan has run."
        except SentBack:
            ended = "A reviewer sent a call back, so the plan stopped there. You may plan the rest."
        remarks = [
            f"{id}: {remark}"
            for id, call in following.calls.items()
            for remark in conversation.about(call)
        ]
        outcomes = f"{ended} By step: {conversation.as_text(following.outcomes)}"
        return "\n".join([*conversation.about(adopted), outcomes, *remarks])
