import json
import logging
import re
from contextlib import suppress
from dataclasses import dataclass, field
from types import SimpleNamespace

import pytest

import agent_otel as ao
from agent_otel.telemetry.privacy import sanitise
from agent_otel.testing import capture
from tests.support import conventions
from tests.support.structured import structured
from tests.telemetry import exported

content_on = pytest.mark.agent_otel(capture_content=True)


@dataclass
class Client:
    api_key: str


def leaky_run():
    hooks = ao.Hooks()

    @hooks.before(ao.ToolCall, "vetoed")
    def guard(call):
        raise ao.Reject("CANARY")

    with suppress(ao.Stop), ao.Run("a", "CANARY", session_id="session-1", hooks=hooks) as run:
        run.attributes["gen_ai.system_instructions"] = [{"type": "text", "content": "CANARY"}]
        with ao.Plan() as plan, ao.ModelCall("m", messages=[("user", "CANARY")]) as call:
            call.usage, call.output = ao.Usage(1234, 1), "CANARY"
            plan.steps, plan.reasoning = ["CANARY"], "CANARY"
        given = {"CANARY": "CANARY", "client": Client("CANARY")}
        assert ao.ToolCall("t", given).call(lambda tool: tool.args["CANARY"]) == "CANARY"
        with suppress(ValueError), ao.ToolCall("fails"), ao.Run("sub", "CANARY"):
            raise ValueError("CANARY") from KeyError("CANARY")
        with suppress(ao.Reject), ao.ToolCall("vetoed"):
            pass
        ao.Action("act", {"x": "CANARY"}).start().end("CANARY")
        raise ao.Stop("CANARY", output="CANARY")


@pytest.mark.parametrize(
    ("options", "leaks"),
    [
        ({}, False),
        ({"capture_content": True, "redact": ["CAN+ARY"]}, False),
        ({"capture_content": True, "redact": "CANARY"}, False),
        ({"capture_content": True, "redact": [re.compile("canary", re.I)]}, False),
        ({"capture_content": True, "redact": lambda text: text.replace("CANARY", "*")}, False),
        ({"capture_content": True}, True),
    ],
)
def test_content_leaves_only_when_asked_for_and_not_redacted(options, leaks, caplog):
    caplog.set_level(logging.INFO, "agent_otel")
    with capture(**options) as seen:
        leaky_run()
    assert (b"CANARY" in exported.everything(seen)) == leaks
    assert ("CANARY" in caplog.text) == leaks
    assert seen.span("chat m").attributes["gen_ai.usage.input_tokens"] == 1234
    assert seen.span("chat m").attributes["gen_ai.conversation.id"] == "session-1"
    conventions.check(exported.traces(seen), exported.metrics(seen))


@pytest.mark.parametrize("rule", [lambda text: int(text), lambda text: None])
def test_a_broken_redactor_withholds_the_text_and_is_reported(rule, caplog):
    with capture(capture_content=True, redact=rule) as seen:
        leaky_run()
        assert seen.metric("agent_otel_hook_errors_total", hook="redact") > 0
        seen.hook_errors.clear()
    assert b"CANARY" not in exported.everything(seen) + caplog.text.encode()


@pytest.mark.agent_otel(capture_content=True, redact=[r"sk-\w{20}", r"x{5000}", r"\d{16}"])
@pytest.mark.parametrize(
    "value",
    [
        "." * (sanitise.MAX_TEXT - 10) + "sk-" + "S" * 20 + "." * 100,
        "x" * 70_000 + "." * 1_990 + "sk-" + "S" * 20,
        4111111111111111,
    ],
    ids=["across the cut", "across the end of what is read", "as a number"],
)
def test_no_part_of_a_secret_survives(seen, value):
    ao.ToolCall("t", {"v": value}).start().end()
    assert not re.search("sk-S|4111", str(seen.spans[0].attributes["gen_ai.tool.call.arguments"]))


@content_on
def test_an_answer_that_a_guard_refused_is_not_exported(seen):
    ao.hooks.after(ao.ModelCall)(lambda call: False)
    with suppress(ao.Reject):
        ao.ModelCall("m").call(lambda call: "CANARY")
    assert b"CANARY" not in exported.everything(seen)


def text(content, kind="text"):
    return {"type": kind, "content": content}


CALL = {"type": "tool_call", "id": "c1", "name": "find", "arguments": {"q": 1}}
RESULT = {"type": "tool_call_response", "id": "c1", "response": "ok"}
CONVERSATION = [
    {"role": "user", "parts": [text("hi")]},
    {"role": "assistant", "parts": [CALL]},
    {"role": "tool", "parts": [RESULT]},
]
FUNCTION = {"name": "find", "arguments": '{"q": 1}'}
FORMATS = {
    "OpenAI chat": [
        {"role": "user", "content": "hi"},
        {"role": "assistant", "content": None, "tool_calls": [{"id": "c1", "function": FUNCTION}]},
        {"role": "tool", "tool_call_id": "c1", "content": "ok"},
    ],
    "OpenAI responses": [
        {"type": "message", "role": "user", "content": [{"type": "input_text", "text": "hi"}]},
        {"type": "function_call", "id": "fc_1", "call_id": "c1", **FUNCTION},
        {"type": "function_call_output", "call_id": "c1", "output": "ok"},
    ],
    "Anthropic": [
        {"role": "user", "content": [{"type": "text", "text": "hi"}]},
        {
            "role": "assistant",
            "content": [{"type": "tool_use", "id": "c1", "name": "find", "input": {"q": 1}}],
        },
        {
            "role": "user",
            "content": [{"type": "tool_result", "tool_use_id": "c1", "content": "ok"}],
        },
    ],
    "Gemini": [
        {"role": "user", "parts": [{"text": "hi", "function_call": None}]},
        {
            "role": "model",
            "parts": [{"functionCall": {"id": "c1", "name": "find", "args": {"q": 1}}}],
        },
        {"role": "user", "parts": [{"function_response": {"id": "c1", "response": "ok"}}]},
    ],
    "the conventions": CONVERSATION,
}


def as_objects(value):
    if isinstance(value, list):
        return [as_objects(item) for item in value]
    if isinstance(value, dict) and "q" not in value:
        return SimpleNamespace(**{key: as_objects(item) for key, item in value.items()})
    return value


def captured(seen, messages=None, output=None):
    ao.ModelCall("m", messages=messages).call(lambda call: output)
    key = "gen_ai.input.messages" if output is None else "gen_ai.output.messages"
    return structured(seen.spans[-1].attributes[key])


@content_on
@pytest.mark.parametrize("shape", [list, as_objects])
@pytest.mark.parametrize("name", FORMATS)
def test_every_providers_messages_come_out_in_one_shape(seen, name, shape):
    assert captured(seen, shape(FORMATS[name])) == CONVERSATION


@content_on
def test_real_langchain_messages_and_graph_state(seen):
    from langchain_core.messages import AIMessage, HumanMessage, ToolMessage

    messages = [
        HumanMessage("hi"),
        AIMessage("", tool_calls=[{"id": "c1", "name": "find", "args": {"q": 1}}]),
        ToolMessage("ok", tool_call_id="c1"),
    ]
    assert captured(seen, messages) == captured(seen, {"messages": messages}) == CONVERSATION


@content_on
def test_a_real_openai_response(seen):
    from openai.types.chat import ChatCompletion

    call = {"id": "c1", "type": "function", "function": FUNCTION}
    choice = {"message": {"role": "assistant", "tool_calls": [call]}, "finish_reason": "tool_calls"}
    assert captured(seen, output=ChatCompletion.construct(choices=[choice])) == [CONVERSATION[1]]


@content_on
@pytest.mark.parametrize(
    ("output", "parts"),
    [
        ("plain", [text("plain")]),
        ({"answer": 42}, [text('{"answer": 42}')]),
        ({"content": "x", "score": 1}, [text('{"content": "x", "score": 1}')]),
        ({"candidates": [{"content": {"parts": [{"text": "x"}]}}]}, [text("x")]),
        (
            {"role": "assistant", "content": [{"type": "thinking", "thinking": "hm"}]},
            [text("hm", "reasoning")],
        ),
    ],
)
def test_answers_of_any_kind_are_an_assistants_message(seen, output, parts):
    assert captured(seen, output=output) == [{"role": "assistant", "parts": parts}]


@content_on
def test_a_streamed_answer_is_put_together(seen):
    chunks = ({"choices": [{"delta": {"content": piece}}]} for piece in ("Hel", "lo"))
    list(ao.ModelCall("m").call(lambda call: chunks))
    assert structured(seen.spans[0].attributes["gen_ai.output.messages"])[0]["parts"][0] == text(
        "Hello"
    )


@content_on
def test_an_image_is_noted_but_its_bytes_are_not_sent(seen):
    urls = ["data:image/png;base64," + "A" * 10_000_000, "https://example.com/a.png"]
    blocks = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
    assert captured(seen, [{"role": "user", "content": blocks}])[0]["parts"] == [
        {"type": "blob", "modality": "image", "content": "[cut: binary data]"},
        {"type": "uri", "modality": "image", "uri": urls[1]},
    ]


@content_on
def test_a_long_conversation_keeps_its_newest_messages_and_marks_the_cut(seen):
    assert len(captured(seen, [f"message {n}" for n in range(200)])) == 200
    assert seen.metric("agent_otel_limit_hits_total") == 0
    kept = captured(seen, [f"{n} {'x' * 10_000}" for n in range(200)])
    assert kept[0]["parts"] == [text(f"[cut: {201 - len(kept)} earlier messages]")]
    assert kept[-1]["parts"] == [text(f"199 {'x' * 10_000}")]
    assert len(json.dumps(kept)) < sanitise.MAX_TOTAL_TEXT * 1.1
    assert seen.metric("agent_otel_limit_hits_total", limit="content_size") == 1


@content_on
def test_tool_results_are_objects_and_hidden_fields_stay_hidden(seen):
    @dataclass
    class Order:
        number: int
        card: str = field(repr=False)

    for result in ('{"a": [1]}', [1], "text", Order(7, "4111")):
        ao.ToolCall("t").call(lambda call, result=result: result)
    assert [structured(span.attributes["gen_ai.tool.call.result"]) for span in seen.spans] == [
        {"a": [1]},
        {"value": [1]},
        {"value": "text"},
        {"number": 7},
    ]
