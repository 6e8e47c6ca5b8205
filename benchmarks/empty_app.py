from agentops import Run, tool, workflow


@tool(effect="once", category="internal")
def our_step(number: int) -> int:
    return number


@workflow
def our_workflow(run: Run, steps: int) -> int:
    return sum(our_step(number) for number in range(steps))
