"""Tools that note each call in a file, and that stay in flight while the test holds them."""

import ctypes
import os
import signal
import time
from contextlib import nullcontext
from decimal import Decimal
from pathlib import Path

from opentelemetry import trace

from agentops import File, Money, Permanent, Retry, Run, current_step, tool, workflow

QUICK = {"retry": Retry(attempts=3, delay=0), "timeout": 120}


def call(name):
    home = Path(os.environ["AGENTOPS_HOME"])
    with (home / f"{name}.calls").open("a") as calls:
        calls.write(f"{os.getpid()} {current_step().idempotency_key}\n")
    while (home / f"{name}.hold").exists():
        time.sleep(0.02)
    return name


@tool(timeout=5, settle=0, summary="Pay {name}")
def pay(name: str) -> str:
    return call(name)


@tool(effect="idempotent", category="internal", summary="Store {name}", loop_allowed=True, **QUICK)
def store(name: str) -> str:
    return call(name)


@store.compensate
def remove(stored: str) -> None:
    call(f"{stored}-undo")


@tool(amount="amount", summary="Wire {amount} to {to}")
def wire(to: str, amount: Money) -> str:
    with (Path(os.environ["AGENTOPS_HOME"]) / "ledger").open("a") as ledger:
        ledger.write(f"{to} {amount.amount} {os.getpid()}\n")
    return to


@tool(effect="read", summary="Check the stock")
def refuse() -> None:
    raise Permanent("out of stock")


@tool(effect="read", **QUICK)
def poison(name: str) -> None:
    call(name)
    os.kill(os.getpid(), signal.SIGKILL)


@tool(category="internal", timeout=120, settle=0)
def crunch(name: str, seconds: int) -> str:
    """As a parser or a regular expression in C does, it keeps the interpreter's lock."""
    call(name)
    ctypes.PyDLL(None).sleep(seconds)
    return name


@workflow
def crunching(run: Run, name: str, seconds: int) -> str:
    return crunch(name, seconds)


@workflow
def paying(run: Run, name: str) -> str:
    return pay(name)


@workflow
def storing(run: Run, name: str, times: int = 1) -> list[str]:
    return [store(name) for _ in range(times)]


@workflow
def storing_and_paying(run: Run, name: str, times: int) -> None:
    for done in range(times):
        run.progress("Storing", done=done, total=times)
        store(name)
        if done == times // 2:
            pay(name)


@workflow
def paying_each(run: Run, names: set[str]) -> list[str]:
    return [pay(name) for name in names]


@workflow
def poisoned(run: Run, name: str) -> None:
    poison(name)


@workflow
def failing(run: Run, name: str, escalating: bool = False) -> None:
    store(name)
    run.join([run.spawn(storing, {"name": name})])
    with run.escalating() if escalating else nullcontext():
        refuse()


@workflow
def wiring(run: Run, to: str, amount: Money) -> str:
    return wire(to, amount)


@tool(effect="read", mcp=True)
def double(number: int) -> int:
    return 2 * number


@tool(summary="Send the documents to {to}")
def send_documents(to: str, documents: list[File]) -> int:
    return sum(len(document.read()) for document in documents)


@workflow
def share(run: Run, documents: list[File], copies: int = 1) -> int:
    return copies * send_documents("north", documents)


@tool(host="agent", category="internal", timeout=60)
def pack(name: str, weight: Decimal) -> str: ...


@pack.compensate
def unpack(label: str, name: str) -> None: ...


@workflow
def packing(run: Run, name: str, then_fail: bool = False) -> str:
    label = pack(name, Decimal("1.50"))
    if then_fail:
        refuse()
    return label


@workflow
def chatting(run: Run) -> list[str]:
    return [run.wait_for("hello"), run.ask("Which size?", options=["S", "L"], who="submitter")]


@workflow(summary="Collect letters")
def collecting(run: Run, letters: tuple[str, ...] = ()) -> list[str]:
    if letter := run.wait_for("letter"):
        run.continue_as_new(letters=(*letters, letter))
    return [*letters, run.ask("Sign as whom?", options=["us"], who="submitter")]


@tool(host="agent", effect="read", timeout=3, retry=Retry(attempts=3, delay=0))
def weigh() -> int: ...


@workflow
def weighing(run: Run) -> int:
    return weigh()


@tool(effect="read")
def look_up(name: str) -> str:
    with trace.get_tracer("app").start_as_current_span("SELECT orders"):
        return name


@workflow
def traced(run: Run, name: str) -> None:
    pay(f"{name}-reviewed")
    store(name)
    run.join([run.spawn(storing, {"name": f"{name}-child"})])
    look_up(name)
