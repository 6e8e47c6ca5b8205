"""A reply is streamed where that works, and a model or server that cannot stream still answers."""

import pytest
from pydantic_ai.messages import ModelResponse, TextPart
from pydantic_ai.models.function import FunctionModel

from tests.driving import run, run_through_timers
from tests.office import DIALECTS, call
from tests.provider import READ, Refuse, Say


def streamed(office):
    return [bool(heard.body.get("stream")) for heard in office.heard]


@pytest.mark.parametrize("model", DIALECTS[:2])
def test_a_reply_that_comes_whole_all_the_same_is_used(office, provider, model, monkeypatch):
    monkeypatch.setattr(provider, "ignores_stream", True)
    task = run(office.start(call("balance"), "It is 500.", model=model))
    assert task.result == "It is 500."
    assert len(office.heard) == 2
    assert task.report["usage"]["input_tokens"] == 2 * READ


def test_a_server_that_refuses_to_stream_is_asked_for_its_whole_reply(office):
    office.troubles["gpt-4o"] = [Refuse(400, message="Cannot use tools with stream")]
    task = run(office.start("Done."))
    assert (task.result, task.degraded) == ("Done.", [])
    assert streamed(office) == [True, False]


def test_an_error_upstream_is_no_refusal_to_stream(office):
    office.troubles["gpt-4o"] = [Refuse(502, message="upstream connect error")]
    run_through_timers(office.start("Done."))
    assert streamed(office) == [True, True]


def test_streaming_can_be_turned_off(office):
    assert run(office.start("Done.", stream=False)).result == "Done."
    assert streamed(office) == [False]


def test_a_model_object_that_cannot_stream_answers(office):
    model = FunctionModel(lambda *_: ModelResponse([TextPart("Done.")]))
    assert run(office.start(model=model)).result == "Done."


def test_a_stream_that_always_breaks_gives_way_to_a_whole_reply(office):
    task = run_through_timers(office.start(Say("All of it.", after_word=lambda _: True)))
    assert task.result == "All of it."
    assert streamed(office) == [True, True, False]


@pytest.mark.parametrize("model", DIALECTS)
def test_a_stream_that_ends_before_its_call_is_no_answer(office, model):
    said = Say("Let me look.", call("balance").calls, after_word=lambda text: "look" in text)
    office.troubles[model.partition(":")[2]] = [said]
    assert run_through_timers(office.start("It is 500.", model=model)).result == "It is 500."


def test_the_built_in_question_has_no_length_that_a_local_server_cannot_compile(office):
    run(office.start("Done."))
    arguments = office.heard[0].tools["ask_person"]["parameters"]["properties"]
    assert "maxLength" not in arguments["question"]
