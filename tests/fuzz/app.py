"""The demo has no hosted tool, so this gives the routes of hosts something to work on."""

from agentops import Retry, Run, tool, workflow


@tool(host="fuzz", effect="read", retry=Retry(attempts=1))
def print_label() -> object: ...


@workflow
def labelling(run: Run) -> None:
    with run.optional("print a label"):
        print_label()
