"""Our tracer provider is the global one, so other libraries' spans leave through it."""

import pytest

pytestmark = pytest.mark.preloaded

HARMLESS = {
    "gen_ai.operation.name": "chat",
    "gen_ai.system": "openai",
    "gen_ai.request.model": "gpt-4o",
    "gen_ai.request.temperature": 0.5,
    "gen_ai.response.finish_reasons": ["stop"],
    "gen_ai.usage.input_tokens": 7,
    "gen_ai.tool.call.id": "call-1",
    "gen_ai.conversation.id": "session-1",
    "openinference.span.kind": "LLM",
    "llm.token_count.prompt": 7,
    "server.address": "models.example",
    "shop.tenant": "north",
}
CONTENT_KEYS = [
    "gen_ai.input.messages",
    "gen_ai.system_instructions",
    "gen_ai.tool.call.result",
    "gen_ai.prompt.0.content",
    "gen_ai.prompt.variable.name",
    "gen_ai.not_yet_invented",
    "llm.input_messages.0.message.name",
    "input.value",
    "retrieval.documents.0.document.content",
    "traceloop.entity.output",
    "gcp.vertex.agent.llm_request",
    "pydantic_ai.all_messages",
    "final_result",
]
ANOTHER_LIBRARY = f"""
    from opentelemetry import trace
    tracer = trace.get_tracer("another.library")
    attributes = {HARMLESS!r} | dict.fromkeys({CONTENT_KEYS!r}, "my CANARY")
    try:
        with tracer.start_as_current_span("chat", attributes=attributes) as span:
            span.add_event("gen_ai.user.message", {{"anything": "my CANARY"}})
            raise ValueError("my CANARY")
    except ValueError:
        pass
"""


def test_their_content_stays_in_the_process_by_default(programs, receiver):
    programs.run("\n    ao.setup()" + ANOTHER_LIBRARY)

    assert b"CANARY" not in receiver.raw
    span = receiver.span("chat")
    assert span.attributes == HARMLESS
    assert span.status == "ERROR"
    assert span.events[1].attributes["exception.type"] == "ValueError"


@pytest.mark.parametrize(("redact", "text"), [(None, "my CANARY"), (["CANARY"], "my [redacted]")])
def test_their_content_is_exported_and_redacted_like_ours(programs, receiver, redact, text):
    programs.run(f"\n    ao.setup(capture_content=True, redact={redact})" + ANOTHER_LIBRARY)

    assert receiver.span("chat").attributes == HARMLESS | dict.fromkeys(CONTENT_KEYS, text)
    assert (b"CANARY" in receiver.raw) is (redact is None)


def test_an_agent_frameworks_bare_span_does_not_leak_the_exception(programs, receiver):
    programs.run("""
        from opentelemetry import trace
        ao.setup()
        span = trace.get_tracer("gcp.vertex.agent").start_span("invocation")
        span.record_exception(ValueError("CANARY"))
        span.end()
    """)

    assert receiver.span("invocation").events
    assert b"CANARY" not in receiver.raw


@pytest.mark.parametrize("options", ["", "capture_content=True, redact=['CANARY']"])
def test_what_others_write_on_our_spans_obeys_the_same_rules(programs, receiver, options):
    result = programs.run(f"""
        from opentelemetry import trace
        ao.setup({options})
        for write in (
            lambda span: span.set_attribute("gen_ai.input.messages", "CANARY"),
            lambda span: span.set_attribute("gen_ai.system_instructions", ["CANARY"]),
            lambda span: span.set_attribute("input.value", "CANARY"),
            lambda span: span.set_attribute("traceloop.entity.input", "CANARY"),
            lambda span: span.add_event("gen_ai.user.message", {{"text": "CANARY"}}),
            lambda span: span.record_exception(ValueError("CANARY")),
            lambda span: span.set_status(trace.StatusCode.ERROR, "CANARY"),
            lambda span: span.add_event("\\ud83e"),
            lambda span: span.set_attribute("image", "x" * 10_000_000),
        ):
            with ao.Run("support", session_id="s-1"):
                write(trace.get_current_span())
        with ao.Run("untouched", attributes={{"message": "mine"}}):
            pass
    """)

    assert b"CANARY" not in receiver.raw
    written_on = receiver.spans_named("invoke_agent support")
    assert [span.attributes["gen_ai.conversation.id"] for span in written_on] == ["s-1"] * 9
    assert receiver.span("invoke_agent untouched").attributes["message"] == "mine"
    assert result.stderr == ""


def test_spans_that_are_not_about_ai_are_left_as_they_are(programs, receiver):
    programs.run("""
        from opentelemetry import trace
        ao.setup()
        span = trace.get_tracer("shop").start_span("SELECT", attributes={"message": "slow"})
        span.set_status(trace.StatusCode.ERROR, "no such table")
        span.end()
    """)

    span = receiver.span("SELECT")
    assert (span.attributes, span.status_message) == ({"message": "slow"}, "no such table")


@pytest.mark.parametrize("options", ["", "capture_content=True, redact=['CANARY']"])
def test_content_in_links_events_and_unknown_keys_obeys_the_same_rules(programs, receiver, options):
    programs.run(f"""
        from opentelemetry import trace
        ao.setup({options})
        for write in (
            lambda span: span.set_attribute("gen_ai.tool.arguments", "CANARY"),
            lambda span: span.add_event("asked", {{"gen_ai.input.messages": ["CANARY"]}}),
            lambda span: span.add_event("asked", {{"llm.prompts": "CANARY"}}),
            lambda span: span.add_link(span.get_span_context(), {{"gen_ai.prompt": "CANARY"}}),
        ):
            with ao.Run("support"):
                write(trace.get_current_span())
            with trace.get_tracer("another.library").start_span("theirs") as span:
                write(span)
        with ao.Run("untouched", attributes={{"gen_ai.agent.description": "mine", "llm.seed": 7,
                                             "message": "mine"}}):
            pass
    """)

    assert len(receiver.spans) == 9
    assert b"CANARY" not in receiver.raw
    mine = receiver.span("invoke_agent untouched").attributes
    assert mine["gen_ai.agent.description"] == mine["message"] == "mine"


def test_what_otlp_cannot_carry_is_replaced_wherever_others_put_it(programs, receiver):
    result = programs.run(r"""
        from opentelemetry import trace
        ao.setup()
        for write in (
            lambda span: span.set_attribute("file", "\ud83e"),
            lambda span: span.set_attribute("\ud83e", 1),
            lambda span: span.set_attribute("files", ["\ud83e"]),
            lambda span: span.set_attribute("serial", 2**70),
            lambda span: span.add_event("opened", {"file": "\ud83e"}),
            lambda span: span.add_link(span.get_span_context(), {"file": "\ud83e"}),
        ):
            with ao.Run("support", attributes={"message": "mine"}):
                write(trace.get_current_span())
            with trace.get_tracer("\ud83e", "\ud83e").start_span("theirs") as span:
                write(span)
    """)

    ours = receiver.spans_named("invoke_agent support")
    assert [span.attributes["message"] for span in ours] == ["mine"] * 6
    assert ours[0].attributes["file"] == "\ufffd"
    assert len(receiver.spans_named("theirs")) == 6
    assert result.stderr == ""


def test_the_conventions_settings_and_labels_stay_on_our_spans(programs, receiver):
    keys = [
        "gen_ai.prompt.name",
        "gen_ai.prompt.version",
        "gen_ai.evaluation.score.label",
        "gen_ai.transfer.mode",
        "gen_ai.openai.request.response_format",
        "gen_ai.openai.request.service_tier",
        "gen_ai.openai.response.service_tier",
        "gen_ai.openai.response.system_fingerprint",
    ]
    mine = dict.fromkeys([*keys, "message"], "mine")
    programs.run(f"""
        ao.setup()
        with ao.ModelCall("gpt-4o", attributes={mine}):
            pass
    """)

    assert receiver.span("chat gpt-4o").attributes.items() >= mine.items()
