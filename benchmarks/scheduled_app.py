"""A schedule that does not come due during a benchmark."""

from agentops import Run, workflow


@workflow(schedule="0 0 29 2 *")
def leap_day(run: Run) -> None: ...
