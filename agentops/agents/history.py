"""Builds the earlier turns of a conversation again, from the steps of their own tasks.

This needs no agent's code, so it works after a deploy, and for a turn that another agent took.
"""

from collections.abc import Collection, Iterator
from itertools import groupby, pairwise

from agentops.agents.conversation import (
    Exchange,
    History,
    Turn,
    describe_outcome,
    text_for_model,
)
from agentops.agents.offered_tools import FINAL_ANSWER, SUBMIT_PLAN
from agentops.db.connections import connection_scope
from agentops.engine import calls
from agentops.sdk import registry
from agentops.sdk.replies import PROPOSAL_LABEL, Proposal, Reply, Usage
from agentops.sdk.values.tags import untagged
from agentops.tasks import call_descriptions, conversations, model_usage
from agentops.tasks.models import LARGE_FIELDS, State, Step, StepKind, Task, group_by_call

# The steps of one call.
CallSteps = list[Step]


@connection_scope()
def load(task_id: str, agent_name: str, max_chars: int) -> History:
    """Return the latest whole turns before this task's that fit in so many characters."""
    # An agent that a workflow calls has prompts of that workflow's making, which are no turns.
    own = Task.objects.filter(pk=task_id, workflow=agent_name).exclude(turn_number=None)
    if (task := own.defer(*LARGE_FIELDS).first()) is None:
        return History()
    history, room = History(left_out=conversations.earlier_turns(task).count()), max_chars
    for turn in earlier_turns(task):
        if (room := room - turn.size()) < 0:
            break
        history.turns.insert(0, turn)
        history.left_out -= 1
    return history


def earlier_turns(task: Task) -> Iterator[Turn]:
    """Yield the turns before the task's, with the latest first, back to one that is pruned."""
    for id in list(conversations.earlier_turns(task).values_list("pk", flat=True)):
        steps = list(Step.objects.filter(task=id).order_by("position"))
        # Read after its steps, so that pruning cannot come unnoticed between the two.
        if (turn_task := Task.objects.get(pk=id)).pruned_at:
            return
        yield _rebuild(turn_task, steps)


def exchanges_in(steps: list[Step], undone: Collection[int] = ()) -> list[Exchange]:
    """Return each reply among the steps, with what its model got in return.

    `undone` has the ids of the steps whose effects have been undone since.
    """
    made = [call for call in group_by_call(steps) if not call[0].undoes_id]
    replies = {n: reply for n, call in enumerate(made) if (reply := model_usage.reply_of(call[-1]))}
    return [
        _exchange(replies[start], made[start + 1 : end + 1], undone)
        for start, end in pairwise([*replies, len(made)])
    ]


def _rebuild(task: Task, steps: list[Step]) -> Turn:
    undone = {step.undoes_id for step in steps if step.undoes_id and step.succeeded}
    made = [call for call in group_by_call(steps) if not call[0].undoes_id]
    exchanges = exchanges_in(steps, undone)
    last = exchanges[-1].reply if exchanges else None
    has_answered = last and not last.flaws and _is_answer(last)
    # A plan or a workflow's own code may have had effects, which no exchange tells in full.
    unproposed = (call[0] for call in made if not call[0].label.startswith(PROPOSAL_LABEL))
    has_other_effects = any(s.effect != "read" or s.starts_children for s in unproposed)
    ending = [_where_calls_stand(task)] if has_other_effects else []
    if task.state != State.COMPLETED:
        ending.append(f"[No answer was given. This turn's task is {_state_of(task)}.]")
    elif has_other_effects or not has_answered:
        # It may be a preset answer, an operator's, or the result of a workflow that is no agent.
        ending.append(text_for_model(untagged(task.result)))
    exchanges += [_said("\n".join(ending))] if ending else []
    prompt = task.input.get("prompt")
    is_text = isinstance(prompt, str)
    return Turn(prompt if is_text else text_for_model(untagged(task.input)), exchanges)


def _where_calls_stand(task: Task) -> str:
    found = call_descriptions.of_family(task)
    lines = [*map(str, found.calls), *([] if found.is_complete else ["There are more."])]
    return text_for_model("\n".join(["[Where this turn's calls stand now:", *lines]) + "]")


def _exchange(reply: Reply, after: list[CallSteps], undone: Collection[int]) -> Exchange:
    """`after` has the calls that followed the reply, up to and including the next reply's."""
    exchange = Exchange(reply)
    if reply.flaws:
        exchange.explain_flaws()
        return exchange
    made = [call for call in after if not call[0].asks_a_model]
    exchange.results = {each.id: _result_of(each, made, undone) for each in reply.proposals}
    for step in (step for call in after for step in call if step.request):
        exchange.results |= step.request["results"]
    return exchange


def _result_of(proposal: Proposal, made: list[CallSteps], undone: Collection[int]) -> str:
    if proposal.tool == FINAL_ANSWER:
        return "The answer was given."
    if proposal.tool == SUBMIT_PLAN:
        of_plan = [c for c in made if c[0].label and not c[0].label.startswith(PROPOSAL_LABEL)]
        by_id = groupby(
            (c for c in of_plan if c[0].tool != "run.sleep"), key=lambda call: call[0].label
        )
        lines = [f"{id.lstrip(':')}: {_describe([*same][-1], undone)}" for id, same in by_id]
        return "\n".join(lines) or "Not run."
    own = [call for call in made if call[0].label == PROPOSAL_LABEL + proposal.id]
    return _describe(own[-1], undone) if own else "Not run."


def _describe(call: CallSteps, undone: Collection[int]) -> str:
    """Return what the model read about the call at the time, and whether it was undone since."""
    last = call[-1]
    if not last.is_finished:
        return "It has no outcome yet. Do not repeat it."
    if last.tool == "run.note":
        # A plan leaves one for a step that it has skipped.
        return str(last.input["text"])
    if last.kind == StepKind.RUN and last.succeeded:
        return text_for_model(last.output)
    checkpoint = calls.as_checkpoint(call)
    tool = registry.tools.get(last.tool)
    output = tool.signature.plain_result(last.output) if tool else untagged(last.output)
    text = describe_outcome(checkpoint.as_plain(output))
    return f"{text}\nThis has been undone since." if last.pk in undone else text


def _is_answer(reply: Reply) -> bool:
    return not reply.proposals or any(each.tool == FINAL_ANSWER for each in reply.proposals)


def _state_of(task: Task) -> str:
    return task.get_state_display().lower() if task.is_final else "being run again"


def _said(text: str) -> Exchange:
    return Exchange(Reply("", None, [{"part_kind": "text", "content": text}], Usage()))
