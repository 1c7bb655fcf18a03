"""The same run in real frameworks. Only the model is scripted."""

import asyncio

from benchmarks.own_loop import INPUT_TOKENS, MESSAGES, MODEL, MODEL_CALLS, OUTPUT_TOKENS

USAGE = {
    "input_tokens": INPUT_TOKENS,
    "output_tokens": OUTPUT_TOKENS,
    "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS,
}


def look_up(order: int) -> str:
    """Find an order."""
    return "shipped"


async def look_up_async(order: int) -> str:
    """Find an order."""
    return "shipped"


def silence_openai_uploads():
    """The SDK's default trace processor uploads to OpenAI. Rivals need its tracing left on."""
    import agents

    agents.set_trace_processors([])


def langchain(instrument):
    """A sync and an async run."""
    from langchain.agents import create_agent
    from langchain_core.language_models import BaseChatModel
    from langchain_core.messages import AIMessage
    from langchain_core.outputs import ChatGeneration, ChatResult
    from langchain_core.tools import StructuredTool

    class Scripted(BaseChatModel):
        model_name: str = MODEL

        @property
        def _llm_type(self):
            return "openai-chat"

        @property
        def _identifying_params(self):
            return {"model_name": self.model_name}

        def _get_ls_params(self, stop=None, **kwargs):
            return {"ls_provider": "openai", "ls_model_name": MODEL, "ls_model_type": "chat"}

        def bind_tools(self, tools, **kwargs):
            return self

        def _generate(self, messages, stop=None, run_manager=None, **kwargs):
            turn = len(messages) // 2
            calls = [{"name": "look_up", "args": {"order": 7}, "id": f"call_{turn}"}]
            is_last = turn == MODEL_CALLS - 1
            message = AIMessage(
                "Shipped." if is_last else "",
                tool_calls=[] if is_last else calls,
                usage_metadata=USAGE,
            )
            return ChatResult(generations=[ChatGeneration(message=message)])

        async def _agenerate(self, messages, stop=None, run_manager=None, **kwargs):
            return self._generate(messages)

    tool = StructuredTool.from_function(look_up, look_up_async)
    agent = instrument(create_agent(Scripted(), [tool], name="support"))
    loop = asyncio.new_event_loop()
    return (
        lambda: agent.invoke({"messages": MESSAGES}),
        lambda: loop.run_until_complete(agent.ainvoke({"messages": MESSAGES})),
    )


def openai_agents(instrument):
    import agents
    from openai.types.responses import (
        ResponseFunctionToolCall,
        ResponseOutputMessage,
        ResponseOutputText,
    )

    def answer(turn):
        if turn < MODEL_CALLS - 1:
            return ResponseFunctionToolCall(
                type="function_call", name="look_up", arguments='{"order":7}', call_id=f"c{turn}"
            )
        text = ResponseOutputText(type="output_text", text="Shipped.", annotations=[])
        return ResponseOutputMessage(
            type="message", id="m", role="assistant", status="completed", content=[text]
        )

    class Scripted(agents.Model):
        model = MODEL

        async def get_response(self, system_instructions, input, *args, **kwargs):
            # As the SDK's own chat model does; it is what the rivals listen to.
            with agents.generation_span(model=MODEL) as span:
                span.span_data.usage = USAGE
                usage = agents.Usage(requests=1, **USAGE)
                return agents.ModelResponse([answer(len(input) // 2)], usage, None)

        def stream_response(self, *args, **kwargs):
            raise NotImplementedError

    tool = agents.function_tool(look_up_async, name_override="look_up")
    agent = instrument(agents.Agent("support", model=Scripted(), tools=[tool]))
    loop = asyncio.new_event_loop()
    return lambda: loop.run_until_complete(agents.Runner.run(agent, MESSAGES))
