from types import SimpleNamespace

from openai import AsyncOpenAI

from exo.types import Record, ToolCall, Usage


class ModelResponse(Record):
    content: str
    tool_calls: list[ToolCall]
    usage: Usage


class OpenAIProvider:
    def __init__(self, model, **options):
        self._model, self._client = model.partition(":")[2], AsyncOpenAI(**options)

    async def complete(self, messages, tools):
        response = await self._ask(messages)
        message = response.choices[0].message
        calls = [ToolCall(**_fields(call)) for call in message.tool_calls or ()]
        return ModelResponse(
            content=message.content or "", tool_calls=calls, usage=_usage(response)
        )

    async def stream(self, messages, tools):
        chunks = await self._ask(messages, stream=True, stream_options={"include_usage": True})
        async for chunk in chunks:
            delta = chunk.choices[0].delta if chunk.choices else None
            calls = (delta and delta.tool_calls) or ()
            yield SimpleNamespace(
                delta=(delta and delta.content) or "",
                tool_call_deltas=[SimpleNamespace(index=c.index, **_fields(c)) for c in calls],
                usage=_usage(chunk),
            )

    async def _ask(self, messages, **options):
        said = [{"role": "user", "content": message.model_dump_json()} for message in messages]
        return await self._client.chat.completions.create(
            model=self._model, messages=said, **options
        )


get_provider = OpenAIProvider


def _fields(call):
    return {"id": call.id, "name": call.function.name, "arguments": call.function.arguments}


def _usage(response):
    if (usage := response.usage) is None:
        return Usage()
    return Usage(input_tokens=usage.prompt_tokens, output_tokens=usage.completion_tokens)
