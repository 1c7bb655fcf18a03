import pytest
from openai.lib.streaming.chat import ChunkEvent, ContentDeltaEvent
from openai.types.chat import ChatCompletion, ChatCompletionChunk

import agent_otel as ao

OPENAI = {
    "id": "r1",
    "object": "chat.completion",
    "created": 1,
    "model": "m-1",
    "choices": [
        {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": "hi"}}
    ],
    "usage": {
        "prompt_tokens": 1100,
        "completion_tokens": 50,
        "total_tokens": 1150,
        "prompt_tokens_details": {"cached_tokens": 1000},
        "completion_tokens_details": {"reasoning_tokens": 30},
    },
}
RESPONSES = {
    "object": "response",
    "model": "m-1",
    "output": [
        {"type": "reasoning", "summary": []},
        {
            "type": "message",
            "role": "assistant",
            "content": [{"type": "output_text", "text": "hi"}],
        },
    ],
    "usage": {
        "input_tokens": 1100,
        "output_tokens": 50,
        "input_tokens_details": {"cached_tokens": 1000},
        "output_tokens_details": {"reasoning_tokens": 30},
    },
}
ANTHROPIC_USAGE = {
    "input_tokens": 100,
    "output_tokens": 50,
    "cache_read_input_tokens": 1000,
    "cache_creation_input_tokens": 200,
}
ANTHROPIC = {
    "type": "message",
    "model": "m-1",
    "role": "assistant",
    "content": [{"type": "thinking", "thinking": "hm"}, {"type": "text", "text": "hi"}],
    "usage": ANTHROPIC_USAGE,
}


def gemini(text, **candidate):
    content = {"role": "model", "parts": [{"text": "hm", "thought": True}, {"text": text}]}
    return {
        "modelVersion": "m-1",
        "candidates": [{"content": content, **candidate}],
        "usageMetadata": {
            "promptTokenCount": 1100,
            "candidatesTokenCount": 20,
            "thoughtsTokenCount": 30,
            "cachedContentTokenCount": 1000,
        },
    }


def chunk(text, sent=0, received=0):
    return {
        "object": "chat.completion.chunk",
        "model": "m-1",
        "choices": [{"delta": {"content": text}}] if text else [],
        "usage": {"prompt_tokens": sent, "completion_tokens": received},
    }


WITH_REASONING = ao.Usage(1100, 50, 1000, None, 30)
WITH_CACHE_WRITE = ao.Usage(1300, 50, 1000, 200)


@pytest.mark.parametrize(
    ("response", "usage"),
    [
        (OPENAI, WITH_REASONING),
        (ChatCompletion.model_validate(OPENAI), WITH_REASONING),
        (RESPONSES, WITH_REASONING),
        (ANTHROPIC, WITH_CACHE_WRITE),
        (gemini("hi", finishReason="STOP"), WITH_REASONING),
        (
            {**OPENAI, "usage": {**ANTHROPIC_USAGE, "prompt_tokens": 1300}},  # From a gateway.
            WITH_CACHE_WRITE,
        ),
    ],
)
def test_a_returned_response_is_read(response, usage):
    call = ao.ModelCall("m")
    assert call.call(lambda op: response) is response
    assert (call.usage, call.response_model, call.text) == (usage, "m-1", "hi")
    assert not call._first_chunk_ns


@pytest.mark.parametrize(
    ("chunks", "usage"),
    [
        ([chunk("h"), chunk("i"), chunk("", 10, 5)], ao.Usage(10, 5)),
        ([chunk("h", 10, 1), chunk("i", 10, 2), chunk("", 10, 3)], ao.Usage(10, 3)),
        ([chunk("h"), chunk("i")], ao.Usage()),
        ([gemini("h"), gemini("i", finishReason="STOP")], WITH_REASONING),
        (
            [
                {"type": "response.output_text.delta", "delta": "hi"},
                {"type": "response.completed", "response": RESPONSES},
            ],
            WITH_REASONING,
        ),
        (
            [
                {
                    "type": "message_start",
                    "message": {"model": "m-1", "usage": {**ANTHROPIC_USAGE, "output_tokens": 1}},
                },
                {"type": "content_block_delta", "delta": {"type": "text_delta", "text": "hi"}},
                {"type": "message_delta", "delta": {}, "usage": {"output_tokens": 50}},
            ],
            WITH_CACHE_WRITE,
        ),
    ],
)
def test_a_stream_is_read_without_losing_or_inflating_tokens(chunks, usage):
    with ao.ModelCall("m") as call:
        for piece in chunks:
            call.record(piece)
    assert (call.usage, call.response_model, call.text) == (usage, "m-1", "hi")
    assert call._first_chunk_ns >= call._start_ns


@pytest.mark.parametrize("count", [-1, 2**70, float("nan"), float("inf"), 1.5, "7", True, [1]])
def test_a_nonsensical_count_is_unknown(count):
    assert ao.Usage(count, 5.0) == ao.Usage(None, 5)


def test_reading_never_raises():
    class Hostile:
        def __getattr__(self, name):
            raise RuntimeError

    call = ao.ModelCall("m")
    call.call(lambda op: Hostile())
    assert (call.outcome, call.usage, call.text) == ("ok", ao.Usage(), "<Hostile>")


def test_run_totals_include_sub_agents_failed_calls_and_calls_under_way():
    def spend(sent, dollars):
        def body(call):
            call.usage, call.cost = ao.Usage(sent, sent // 10), dollars

        return body

    with ao.Run("outer") as outer:
        assert (outer.usage, outer.cost) == (ao.Usage(), None)
        ao.ModelCall("m").call(spend(100, 1.0))
        with ao.Run("inner") as inner, ao.ModelCall("m") as call:
            spend(200, 2.0)(call)
            assert (outer.usage, outer.cost) == (ao.Usage(300, 30), 3.0)
            call.fail("cut off")
    assert (outer.usage, outer.cost) == (ao.Usage(300, 30), 3.0)
    assert (inner.usage, inner.cost) == (ao.Usage(200, 20), 2.0)


def test_the_text_of_a_tools_own_dict_is_all_of_it():
    result = {"content": "body", "path": "a.txt"}
    call = ao.ToolCall("read")
    call.call(lambda op: result)
    assert call.text == str(result)


def test_a_recorded_response_is_the_output_unless_there_is_one():
    with ao.ModelCall("m") as plain, ao.ModelCall("m") as parsed:
        parsed.output = "parsed"
        plain.record(OPENAI)
        parsed.record(OPENAI)
    assert (plain.output, parsed.output) == (OPENAI, "parsed")
    assert plain.attributes == {
        "gen_ai.response.id": "r1",
        "gen_ai.response.finish_reasons": ["stop"],
    }


def test_chunks_that_a_body_yields_are_read():
    call = ao.ModelCall("m")
    list(call.call(lambda op: (piece for piece in [chunk("h"), chunk("i"), chunk("", 10, 5)])))
    assert (call.usage, call.text, len(call._chunk_gaps)) == (ao.Usage(10, 5), "hi", 2)


def test_the_events_that_stream_helpers_add_do_not_replace_the_text():
    with ao.ModelCall("m") as call:
        call.record({"type": "message_start", "message": {"usage": {"input_tokens": 3}}})
        for piece in ("one ", "two"):
            call.record({"type": "content_block_delta", "delta": {"text": piece}})
            call.record({"type": "text", "text": piece})
            call.record({"type": "ping"})
    assert (call.text, call.output) == ("one two", None)


def test_the_openai_stream_helper_is_read():
    def event(choices, usage=None):
        chunk = ChatCompletionChunk(
            id="r1",
            object="chat.completion.chunk",
            created=1,
            model="m",
            choices=choices,
            usage=usage,
        )
        return ChunkEvent.model_construct(type="chunk", chunk=chunk)

    with ao.ModelCall("m") as call:
        call.record(event([{"index": 0, "delta": {"content": "hi"}}]))
        call.record(ContentDeltaEvent(type="content.delta", delta="hi", snapshot="hi"))
        call.record(event([], {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}))
        assert (call.text, call.usage) == ("hi", ao.Usage(10, 5))
        call.record(OPENAI)
    assert call.output is OPENAI


def test_responses_to_a_request_that_the_body_repeats_add_up_and_each_counts_once():
    second = OPENAI | {"id": "r2", "choices": [{"message": {"role": "assistant", "content": "2"}}]}
    with ao.Run("agent") as run, ao.ModelCall("m") as call:
        for response in (OPENAI, OPENAI, second, second):
            call.record(response)
    assert (run.usage.input_tokens, run.usage.output_tokens, call.text) == (2200, 100, "2")


def test_chunks_with_an_id_each_are_still_one_response():
    with ao.ModelCall("m") as call:
        for count in (1, 2, 3):
            usage = {"prompt_tokens": 10, "completion_tokens": count}
            call.record({"id": f"c{count}", "choices": [], "usage": usage})
    assert call.usage == ao.Usage(10, 3)
