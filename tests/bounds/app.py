"""Workflows that make something of the size that they are given."""

import json
from datetime import date
from itertools import repeat

from agentops import File, Money, Retry, Run, agent, tool, workflow

ONE_TRY = Retry(attempts=1)

assistant = agent("assistant", model="openai:scripted")


@tool(effect="read", retry=ONE_TRY)
def allocate(size: int) -> int:
    return len(bytearray(size))


@tool(effect="read", retry=ONE_TRY)
def make_file(size: int) -> File:
    return File("made.bin", b"m" * size)


@tool(effect="read", retry=ONE_TRY)
def make_text(size: int) -> str:
    return "x" * size


@tool(effect="read", retry=ONE_TRY, host="host")
def hosted_text(size: int) -> str: ...


@tool
def post(text: str) -> None:
    """It has an effect, so each call waits for a review."""


@workflow
def allocating(run: Run, size: int) -> None:
    allocate(size)


@workflow
def making_a_file(run: Run, size: int) -> None:
    make_file(size)


@workflow
def making_text(run: Run, size: int) -> None:
    make_text(size)


@workflow
def asking_the_host(run: Run, size: int) -> None:
    hosted_text(size)


@workflow
def call_with_evidence(run: Run, size: int) -> None:
    with run.because("See the files", evidence=scans(size)):
        post("a letter")


@workflow
def line_with_evidence(run: Run, size: int) -> None:
    run.batch(post, [{"text": "a letter"}], evidence=[scans(size)])


@workflow
def batch_of_lines(run: Run, size: int) -> None:
    run.batch(post, ({"text": f"letter {number}"} for number in range(size)))


@workflow
def batch_of_bytes(run: Run, size: int) -> None:
    line_count = 64
    each, rest = divmod(size, line_count)
    each -= len(json.dumps({"text": ""}))
    sizes = [each + rest, *repeat(each, line_count - 1)]
    run.batch(post, [{"text": "x" * size} for size in sizes])


@workflow
def batch_at_once(run: Run, size: int) -> None:
    run.batch(post, [{"text": "a letter"}], at_once=size)


@workflow
def chain(run: Run, size: int) -> None:
    if size > 1:
        run.continue_as_new(size=size - 1)


@workflow
def sleeping(run: Run, size: int) -> None:
    run.sleep(size)


@workflow
def reporting(run: Run, size: int) -> None:
    run.progress("x" * size)
    run.wait_for("never")


@workflow
def take_files(run: Run, files: list[File]) -> None:
    pass


@workflow
def take_numbers(run: Run, amount: Money | None = None, count: int = 0) -> None:
    pass


@workflow
def take_day(run: Run, day: date) -> None:
    pass


def scans(count):
    return [File(f"scan-{number}.txt", b"scan %d" % number) for number in range(count)]
