"""The same empty steps on DBOS and LangGraph, which run in this process."""

import threading
from contextlib import ExitStack, contextmanager
from itertools import pairwise
from typing import TypedDict
from uuid import uuid4

from dbos import DBOS
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.graph import END, START, StateGraph

STEPS = 10
# DBOS does better with this than with 1 or 100 ms, and no worse than with 20. Its default is 1 s.
POLL_SECONDS = 0.005


@DBOS.step()
def echo(number: int) -> int:
    return number


@DBOS.workflow()
def empty() -> int:
    return sum(echo(number) for number in range(STEPS))


@contextmanager
def dbos(url):
    """Gives a function that runs one task."""
    DBOS(config={"name": "benchmark", "system_database_url": url, "log_level": "ERROR"})
    DBOS.launch()
    try:
        yield empty
    finally:
        DBOS.destroy()


@contextmanager
def dbos_queue(at_a_time):
    """Gives a function that submits so many tasks and waits for them, as AgentOps's side does."""
    queue = DBOS.register_queue(
        str(uuid4()), worker_concurrency=at_a_time, polling_interval_sec=POLL_SECONDS
    )

    def run_all(tasks):
        handles = [queue.enqueue(empty) for _ in range(tasks)]
        handles[-1].get_result(polling_interval_sec=0.02)
        return [handle.get_result(polling_interval_sec=0.02) for handle in handles]

    # DBOS takes up to a second to notice a new queue.
    run_all(1)
    yield run_all
    # Or it would go on polling during the turns of the other sides.
    DBOS.delete_queue(queue.name)


class Sum(TypedDict):
    total: int


@contextmanager
def langgraph(url):
    """The same. Each thread has a saver of its own, because one saver takes calls in turn."""
    graph, own = StateGraph(Sum), threading.local()
    for number in range(STEPS):
        graph.add_node(str(number), lambda state, n=number: {"total": state["total"] + n})
    for edge in pairwise([START, *map(str, range(STEPS)), END]):
        graph.add_edge(*edge)

    def run_one():
        if not hasattr(own, "graph"):
            own.graph = graph.compile(savers.enter_context(PostgresSaver.from_conn_string(url)))
        thread = {"configurable": {"thread_id": str(uuid4())}}
        return own.graph.invoke({"total": 0}, thread, durability="sync")["total"]

    with ExitStack() as savers:
        savers.enter_context(PostgresSaver.from_conn_string(url)).setup()
        yield run_one
