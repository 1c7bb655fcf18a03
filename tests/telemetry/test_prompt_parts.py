"""What a request holds beside its messages, and each provider's blocks, as the conventions ask."""

import pytest
from opentelemetry import trace

import agent_otel as ao
from agent_otel.kit import request_attributes, set_prompt_parts
from agent_otel.testing import capture
from tests.support import conventions
from tests.support.structured import structured
from tests.telemetry import exported

INSTRUCTIONS, TOOLS = "gen_ai.system_instructions", "gen_ai.tool.definitions"
SCHEMA = {"type": "object", "properties": {"order": {"type": "integer"}}, "required": ["order"]}
CAPITALS = {"type": "OBJECT", "properties": {"order": {"type": "INTEGER"}}, "required": ["order"]}
NAMED = {"name": "refund", "description": "Refund an order."}
REFUND = {**NAMED, "parameters": SCHEMA}
CACHE_POINT = {"cachePoint": {"type": "default"}}


def refund(order: int):
    """Refund an order."""


def ask(instructions=None, tools=None, messages=None, **options):
    settings = {"capture_content": True, **options}
    with capture(**settings) as seen, ao.ModelCall("m", messages=messages) as call:
        set_prompt_parts(call, instructions, tools)
    if not options:
        conventions.check(exported.traces(seen))
    return seen


def value(seen, key):
    return structured(seen.spans[0].attributes[key])


def text(content, kind="text"):
    return {"type": kind, "content": content}


@pytest.mark.parametrize(
    "given",
    [
        "Be brief.",
        [{"type": "text", "text": "Be brief.", "cache_control": {"type": "ephemeral"}}],
        {"role": "user", "parts": [{"text": "Be brief."}]},
        [{"text": "Be brief."}, CACHE_POINT],
        [{"guardContent": {"text": {"text": "Be brief."}}}],
    ],
)
def test_instructions_are_a_list_of_parts(given):
    assert value(ask(given), INSTRUCTIONS) == [text("Be brief.")]


@pytest.mark.parametrize(
    "given",
    [
        [{"type": "function", "function": REFUND}],
        [{"type": "function", **REFUND, "strict": True}],
        [{"type": "namespace", "name": "shop", "tools": [{"type": "function", **REFUND}]}],
        [{**NAMED, "input_schema": SCHEMA}],
        [{"type": "custom", **NAMED, "input_schema": SCHEMA}],
        [{"functionDeclarations": [{**NAMED, "parameters": CAPITALS}]}],
        [{"function_declarations": [{**NAMED, "parameters_json_schema": SCHEMA}]}],
        [refund],
        [{"toolSpec": {**NAMED, "inputSchema": {"json": SCHEMA}}}, CACHE_POINT],
    ],
)
def test_a_function_has_one_definition_in_any_format(given):
    assert value(ask(tools=given), TOOLS) == [{"type": "function", **REFUND}]


def test_a_hosted_tool_is_named_without_its_credentials():
    tools = [
        {"type": "mcp", "server_label": "shop", "authorization": "KEY", "headers": {"a": "KEY"}},
        {"type": "web_search_20250305", "name": "web_search"},
        {"googleMaps": {"authConfig": {"apiKey": "KEY"}}},
        {"systemTool": {"name": "nova_grounding"}},
    ]
    assert value(ask(tools=tools), TOOLS) == [
        {"type": "mcp", "name": "shop"},
        {"type": "web_search_20250305", "name": "web_search"},
        {"type": "google_maps", "name": "google_maps"},
        {"type": "nova_grounding", "name": "nova_grounding"},
    ]


@pytest.mark.parametrize(
    ("options", "leaks"),
    [({"capture_content": False}, False), ({"redact": "CANARY"}, False), ({}, True)],
)
def test_both_are_content(options, leaks):
    tool = {"name": "CANARY", "description": "CANARY", "parameters": {"CANARY": "CANARY"}}
    assert (b"CANARY" in exported.everything(ask("CANARY", [tool], **options))) == leaks
    with capture(**{"capture_content": True, **options}) as seen:
        ao.ModelCall("m", attributes={TOOLS: [tool]}).start().end()
    assert (b"CANARY" in exported.everything(seen)) == leaks


def test_too_many_tools_are_cut_and_unreadable_ones_cost_nothing_else():
    class Broken:
        def __getattr__(self, name):
            raise RuntimeError(name)

    assert value(ask(tools=[REFUND] * 3000), TOOLS)[-1]["name"].startswith("[cut: ")
    assert value(ask("Be brief.", [Broken()]), INSTRUCTIONS) == [text("Be brief.")]


def user(*blocks):
    return {"role": "user", "content": list(blocks)}


def blob(modality):
    return {"type": "blob", "modality": modality, "content": "[cut: binary data]"}


def called(name, arguments):
    return {"type": "tool_call", "name": name, "arguments": arguments, "id": "c"}


def answered(response):
    return {"type": "tool_call_response", "response": response, "id": "c"}


SHOT = {"type": "computer_screenshot", "image_url": "data:image/png;base64,AAAA"}
PICTURE = {"type": "image", "source": {"type": "base64", "data": "AAAA"}}


@pytest.mark.parametrize(
    ("message", "role", "part"),
    [
        (
            {"type": "reasoning", "summary": [{"text": "Hm."}], "encrypted_content": "AAAA"},
            "assistant",
            text("Hm.", "reasoning"),
        ),
        (
            {"type": "custom_tool_call", "call_id": "c", "name": "sql", "input": "SELECT 1"},
            "assistant",
            called("sql", "SELECT 1"),
        ),
        (
            {"type": "file_search_call", "id": "c", "queries": ["a"]},
            "assistant",
            called("file_search", ["a"]),
        ),
        (
            {"type": "computer_call_output", "call_id": "c", "output": SHOT},
            "tool",
            answered(blob("image")),
        ),
        (user({"type": "input_file", "file_data": "AAAA"}), "user", blob("document")),
        (
            user({"type": "file", "file": {"file_id": "f"}}),
            "user",
            {"type": "file", "modality": "document", "file_id": "f"},
        ),
        ({"role": "assistant", "content": None, "refusal": "No."}, "assistant", text("No.")),
        (
            user({"type": "server_tool_use", "id": "c", "name": "web_search", "input": {"q": 1}}),
            "user",
            called("web_search", {"q": 1}),
        ),
        (
            user({"type": "tool_result", "tool_use_id": "c", "content": [PICTURE]}),
            "tool",
            answered([blob("image")]),
        ),
        (user({"type": "redacted_thinking", "data": "AAAA"}), "user", text("", "reasoning")),
        (
            user({"reasoningContent": {"reasoningText": {"text": "Hm.", "signature": "AAAA"}}}),
            "user",
            text("Hm.", "reasoning"),
        ),
        (user({"image": {"source": {"bytes": "AAAA"}}}, CACHE_POINT), "user", blob("image")),
        (
            user({"video": {"source": {"s3Location": {"uri": "s3://a/b"}}}}),
            "user",
            {"type": "uri", "modality": "video", "uri": "s3://a/b"},
        ),
        ({"choices": [{"text": "Once"}]}, "user", text("Once")),
    ],
)
def test_each_providers_blocks_become_parts(message, role, part):
    messages = value(ask(messages=message), "gen_ai.input.messages")
    assert messages == [{"role": role, "parts": [part]}]


@pytest.mark.parametrize(
    ("parameters", "output_type", "level"),
    [
        ({"response_format": {"type": "json_schema"}, "reasoning_effort": "low"}, "json", "low"),
        ({"text": {"format": {"type": "text"}}, "reasoning": {"effort": "high"}}, "text", "high"),
        ({"output_config": {"format": {"type": "json_schema"}, "effort": "max"}}, "json", "max"),
        ({"response_mime_type": "application/json"}, "json", None),
        ({"thinking_config": {"thinking_level": "LOW"}}, None, "low"),
        ({"modalities": ["text", "audio"]}, "speech", None),
        ({"response_modalities": ["TEXT", "IMAGE"]}, "image", None),
        ({"text": "a", "reasoning": None, "response_format": 7, "modalities": 7}, None, None),
    ],
)
def test_the_output_type_and_reasoning_level_are_those_asked_for(parameters, output_type, level):
    found = request_attributes(parameters)
    assert found.get("gen_ai.output.type") == output_type
    assert found.get("gen_ai.request.reasoning.level") == level


@pytest.mark.parametrize("given", [None, "extension"])
def test_a_tools_type_is_on_its_span_from_the_start(seen, given):
    with ao.ToolCall("t", attributes={"gen_ai.tool.type": given}):
        early = trace.get_current_span().attributes["gen_ai.tool.type"]
    assert early == seen.spans[0].attributes["gen_ai.tool.type"] == (given or "function")
