"""One run, written by hand for each API: 4 model calls and 3 tool calls, so 8 operations."""

MODEL = "gpt-4o"
MODEL_CALLS = 4
INPUT_TOKENS, OUTPUT_TOKENS = 250, 25
MESSAGES = [{"role": "user", "content": "Where is order 7?"}]


def bare_spans(tracer_provider):
    """The unit of the own-loop rows: eight current spans with no attributes, and no metrics."""
    span = tracer_provider.get_tracer("bench").start_as_current_span

    def run():
        with span("invoke_agent support"):
            for turn in range(MODEL_CALLS):
                with span("chat gpt-4o"):
                    pass
                if turn < MODEL_CALLS - 1:
                    with span("execute_tool look_up"):
                        pass

    return run


def agent_otel():
    import agent_otel as ao

    def run():
        with ao.Run("support", MESSAGES):
            for turn in range(MODEL_CALLS):
                with ao.ModelCall(MODEL, "openai", MESSAGES) as call:
                    call.usage = ao.Usage(INPUT_TOKENS, OUTPUT_TOKENS)
                if turn < MODEL_CALLS - 1:
                    with ao.ToolCall("look_up", {"order": 7}, "call_1") as tool:
                        tool.output = "shipped"

    return run


def util_genai(tracer_provider, meter_provider):
    from opentelemetry.util.genai.handler import TelemetryHandler

    handler = TelemetryHandler(tracer_provider=tracer_provider, meter_provider=meter_provider)

    def run():
        with handler.invoke_local_agent(agent_name="support"):
            for turn in range(MODEL_CALLS):
                with handler.inference("openai", request_model=MODEL) as call:
                    call.input_tokens, call.output_tokens = INPUT_TOKENS, OUTPUT_TOKENS
                if turn < MODEL_CALLS - 1:
                    with handler.tool("look_up", tool_call_id="call_1"):
                        pass

    return run
