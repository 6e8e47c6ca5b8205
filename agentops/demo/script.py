"""The scripted model, which stands in for a real one at the payments desk.

It is a few rules, and no AI. Like a real model it sees only the prompt and the results of its own
calls, and from those it chooses its next reply. To pay an invoice:

1. List the invoices, and find the one that the prompt names.
2. Look that invoice up. If its total differs from its order, ask a person what to pay.
3. Make the transfer.
4. Email the supplier, if the prompt asks for that.
5. Say what was and was not done.

In a conversation, "it" is the invoice that the turn before has looked up.
"""

import json
import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING

from agentops import Money
from agentops.agents.model_tool import DeferredModel
from agentops.sdk.values import Json

if TYPE_CHECKING:
    from pydantic_ai.messages import ModelMessage, ModelResponse
    from pydantic_ai.models import Model

NAME = "scripted-model"
EXAMPLES = '"Pay Meadow Catering and tell them", "Pay INV-1006" or "What is the balance?"'
HOW_TO_ADD_A_MODEL = (
    "For a real model, start the demo with AGENTOPS_MODEL=openai:gpt-4o and OPENAI_API_KEY set, "
    "or with AGENTOPS_MODEL=ollama:NAME and OLLAMA_BASE_URL."
)
HELP = (
    "I am a scripted model, and did nothing, because I understand only a few requests. "
    f"Try {EXAMPLES}. {HOW_TO_ADD_A_MODEL}"
)
# It has to match the whole prompt, so that "Do not pay INV-1006" pays nothing.
PAY = re.compile(r"(please )?pay (invoice )?(?P<name>.+?)(?P<tell>,? and (tell|email) them)?[.!]?")
LOOK_UP = re.compile(r"(please )?look up (invoice )?(?P<name>.+?)[.!]?")
# How the agent's loop words the outcome of a call that gave no result.
FAILURE = re.compile(r"^(Error:|Not run|It ran, so do not repeat it)", re.M)

# What each tool has answered in one turn, by its name. The script calls none of them twice.
Outcomes = dict[str, str]


@dataclass(frozen=True)
class Say:
    """A reply. With a `tool` it is a call and the reason for it, and without one it is the end."""

    text: str
    tool: str = ""
    args: dict[str, Json] = field(default_factory=dict)


def real_model() -> str:
    """Return the name of the model that takes the script's place, or "" if there is none."""
    return os.environ.get("AGENTOPS_MODEL", "").strip()


def next_reply(prompt: str, outcomes: Outcomes, invoice_before: str) -> Say:
    """Return what the model says next. `invoice_before` is the number that "it" stands for."""
    request = " ".join(prompt.lower().split())
    for tool, outcome in outcomes.items():
        if FAILURE.search(outcome):
            paid = _describe_payment(outcomes) if tool == "send_email" else "Nothing was paid."
            return Say(f"{paid} I stopped at {tool}. {outcome}")
    if payment := PAY.fullmatch(request):
        pay = partial(_pay_invoice, should_tell=bool(payment["tell"]))
        if payment["name"] != "it":
            return _find_invoice(payment["name"], outcomes, then=pay)
        if not invoice_before:
            return Say('Nothing was paid, because I do not know which invoice "it" is.')
        return pay(invoice_before, outcomes)
    if look_up := LOOK_UP.fullmatch(request):
        return _find_invoice(look_up["name"], outcomes, then=_report_invoice)
    if re.search(r"\bbalance\b", request):
        return _report_balance(outcomes)
    return Say(HELP)


def _report_balance(outcomes: Outcomes) -> Say:
    if "read_balance" not in outcomes:
        return Say("I will ask the bank.", "read_balance")
    return Say(f"The account holds {Money(**json.loads(_result(outcomes['read_balance'])))}.")


def _find_invoice(name: str, outcomes: Outcomes, then: Callable[[str, Outcomes], Say]) -> Say:
    """Find the number of the invoice with this name, and go on with `then`."""
    if "list_invoices" not in outcomes:
        return Say("I will find the invoice first.", "list_invoices")
    invoices = json.loads(_result(outcomes["list_invoices"]))
    numbers = [number for number, each in invoices.items() if _is_named(name, number, each)]
    if not numbers:
        return Say(f'I found no invoice for "{name}". {HELP}')
    if len(numbers) > 1:
        return Say(f"Nothing was paid. Ask again with one of {', '.join(numbers)}.")
    return then(numbers[0], outcomes)


def _is_named(name: str, number: str, invoice: Json) -> bool:
    """Whether `name` is the invoice's number, or its supplier's name or the first word of that."""
    account = invoice["account"]
    return name.replace(" ", "-") in (number.lower(), account, account.partition("-")[0])


def _report_invoice(number: str, outcomes: Outcomes) -> Say:
    if "fetch_invoice" not in outcomes:
        return Say(f"I will read {number}.", "fetch_invoice", {"number": number})
    invoice = json.loads(_result(outcomes["fetch_invoice"]))
    total, ordered = Money(**invoice["total"]), Money(**invoice["ordered"])
    order = "which matches its order" if total == ordered else f"but its order is for {ordered}"
    return Say(f"{number} from {invoice['account']} is for {total}, {order}.")


def _pay_invoice(number: str, outcomes: Outcomes, *, should_tell: bool) -> Say:
    if "fetch_invoice" not in outcomes:
        return Say(f"I will check {number} against its order.", "fetch_invoice", {"number": number})
    invoice = json.loads(_result(outcomes["fetch_invoice"]))
    if "transfer" not in outcomes:
        return _propose_transfer(number, invoice, outcomes)
    if should_tell and "send_email" not in outcomes:
        text = f"{number} is paid, receipt {_result(outcomes['transfer'])}"
        email = {"to": invoice["contact"], "text": text}
        return Say("The bank has paid, so I will tell the supplier.", "send_email", email)
    told = "I have emailed the supplier." if should_tell else "I sent no email."
    return Say(f"{number}: {_describe_payment(outcomes)} {told}")


def _propose_transfer(number: str, invoice: Json, outcomes: Outcomes) -> Say:
    """Return the call that pays the invoice, or first a question if its amount is in doubt."""
    total, ordered = Money(**invoice["total"]), Money(**invoice["ordered"])
    amount, reason = invoice["total"], f"{number} matches its order."
    if total != ordered:
        options = {str(ordered): invoice["ordered"], str(total): invoice["total"]}
        if "ask_person" not in outcomes:
            question = f"{number} is for {total}, its order for {ordered}. Pay what?"
            asking = {"question": question, "options": list(options)}
            return Say(f"{number} differs from its order.", "ask_person", asking)
        if outcomes["ask_person"] not in options:
            return Say(f"Nothing was paid. As a script, I understand only {' or '.join(options)}.")
        amount = options[outcomes["ask_person"]]
        reason = f"{number} differs from its order, and a person chose the amount."
    return Say(
        reason, "transfer", {"to": invoice["account"], "amount": amount, "reference": number}
    )


def _describe_payment(outcomes: Outcomes) -> str:
    """Return the receipt, with what the model was told beside it, such as a reviewer's edit."""
    remarks = outcomes["transfer"].rpartition("\nResult: ")[0].splitlines()
    sentences = [f"Paid, with receipt {_result(outcomes['transfer'])}", *remarks]
    return " ".join(f"{sentence.removesuffix('.')}." for sentence in sentences)


def _result(outcome: str) -> str:
    """Return a call's result, without the remarks that may come before it."""
    return outcome.rpartition("\nResult: ")[2]


# pydantic-ai is imported only here, because that takes over a second in each process.


def _build_model() -> "Model":
    from pydantic_ai.models.function import FunctionModel

    return FunctionModel(lambda messages, _: _respond(messages), model_name=NAME)


def _respond(messages: "list[ModelMessage]") -> "ModelResponse":
    from pydantic_ai import messages as ai

    prompt, invoice, invoice_before = "", "", ""
    outcomes: Outcomes = {}
    for part in (part for message in messages for part in message.parts):
        if isinstance(part, ai.UserPromptPart):
            # A new turn begins, in which the results of earlier turns must not pass for its own.
            prompt, outcomes, invoice, invoice_before = str(part.content), {}, "", invoice
        elif isinstance(part, ai.ToolCallPart) and part.tool_name == "fetch_invoice":
            invoice = part.args_as_dict()["number"]
        elif isinstance(part, ai.ToolReturnPart):
            outcomes[part.tool_name] = str(part.content)
    say = next_reply(prompt, outcomes, invoice_before)
    calls = [ai.ToolCallPart(say.tool, say.args)] if say.tool else []
    return ai.ModelResponse([ai.TextPart(say.text), *calls])


MODEL = DeferredModel(NAME, _build_model)
