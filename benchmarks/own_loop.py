"""One run, written by hand for each API: 4 model calls and 3 tool calls, so 8 operations."""

MODEL = "gpt-4o"
MODEL_CALLS = 4
INPUT_TOKENS, OUTPUT_TOKENS = 250, 25
MESSAGES = [{"role": "user", "content": "Where is order 7?"}]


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


def tool_calls(calls):
    import agent_otel as ao

    with ao.Run("long"):
        for _ in range(calls):
            with ao.Step(), ao.ToolCall("look_up", {"order": 7}):
                pass


def budgeted_calls():
    import agent_otel as ao

    budget = ao.policies.budget(tokens=10**9, cost=1000)
    history = [{"role": "user", "content": [{"type": "text", "text": str(n)}]} for n in range(200)]
    histories = {2: history[:2], 200: history}

    def answer(call):
        call.usage = ao.Usage(INPUT_TOKENS, OUTPUT_TOKENS)

    def run(messages):
        with ao.Run("support", hooks=budget):
            for _ in range(10):
                ao.ModelCall(MODEL, "openai", histories[messages]).call(answer)

    return run


def util_genai(**providers):
    from opentelemetry.util.genai.handler import TelemetryHandler

    handler = TelemetryHandler(**providers)

    def run():
        with handler.invoke_local_agent(agent_name="support"):
            for turn in range(MODEL_CALLS):
                with handler.inference("openai", request_model=MODEL) as call:
                    call.input_tokens, call.output_tokens = INPUT_TOKENS, OUTPUT_TOKENS
                if turn < MODEL_CALLS - 1:
                    with handler.tool("look_up", tool_call_id="call_1"):
                        pass

    return run
