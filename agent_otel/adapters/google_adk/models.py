"""Each request to the model is a `ModelCall`; those that an agent makes also begin a `Step`."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import aclosing
from typing import Any

from google.adk.agents.run_config import StreamingMode
from google.adk.models import BaseLlm, LlmResponse

from ...core.internal import ModelCall, Step, ToolCall, Usage, add_known, field, refuse_unseen
from .. import bills, clients
from ..frameworks import GOOGLE_ADK
from ..hosted import refuse_hosted
from ..patching import Seam
from ..private import required
from ..providers import gateway_model, provider_name
from ..relay import Events, relay_once_judged
from .loop import AdkLoop, as_content, contain, is_failure


def seams() -> list[Seam]:
    flow = "google.adk.flows.llm_flows.base_llm_flow:BaseLlmFlow"
    parameters = ("response_generator", "invocation_context", "llm_request")
    summarizer = "google.adk.apps.llm_event_summarizer:LlmEventSummarizer"
    required(GOOGLE_ADK, f"{flow}._get_llm")
    return [
        Seam(f"{flow}._run_and_handle_error", _wrap_replies, parameters),
        Seam(f"{summarizer}.maybe_summarize_events", _wrap_summary, ("events",)),
    ]


def _wrap_replies(handle: Callable[..., Events]) -> Callable[..., Events]:
    def watched(flow: Any, replies: Any, ctx: Any, request: Any, *args: Any, **options: Any) -> Any:
        loop = AdkLoop.here()
        if loop is not None and ctx.run_config.support_cfc:  # That is a live connection.
            refuse_unseen("the calls made with ADK's support_cfc", Step, ModelCall, ToolCall)
        elif loop is not None:
            refuse_hosted(field(request.config, "tools"))
            # The generator given has not started, and could serve only one attempt.
            replies = _take_turn(loop, flow, ctx, request)
        return handle(flow, replies, ctx, request, *args, **options)

    return watched


def _wrap_summary(summarize: Callable[..., Any]) -> Callable[..., Any]:
    """Compacting a session costs tokens, outside any agent's turn."""

    async def watched(summarizer: Any, *, events: Any) -> Any:
        if not events or (loop := AdkLoop.here()) is None:
            return await summarize(summarizer, events=events)

        async def body(call: ModelCall) -> Any:
            if (summary := await summarize(summarizer, events=call.messages)) is not None:
                _read(call, summary)
            return summary

        call = clients.listen(loop.attachment.prepare(ModelCall(messages=events)), loop.attachment)
        call._limits = {"output": "it is ADK's record of a compaction"}
        # Guards select by the model's name, so it is found under any attribute.
        for held in vars(summarizer).values():
            if isinstance(held, BaseLlm):
                _identify(call, held, None)
        return await call.acall(body)

    return watched


async def _take_turn(loop: AdkLoop, flow: Any, ctx: Any, request: Any) -> Events:
    """Ask the model, again each time that a hook vetoes finishing: ADK would stop at an answer."""
    llm = await flow._get_llm(ctx)
    is_streamed = ctx.run_config.streaming_mode == StreamingMode.SSE
    history = list(request.contents)
    while True:
        messages = list(history)
        for place, exchange in reversed(loop.vetoed):
            messages[place:place] = exchange
        step = await loop.begin_step(messages)
        call = clients.listen(loop.adopt(ModelCall(messages=step.messages)), loop.attachment)
        turn = _Turn(call, llm, request, is_streamed)
        try:
            async with aclosing(relay_once_judged(turn.call, turn.replies)) as replies:
                async for reply in replies:
                    yield reply
        except Exception as error:
            await loop.end_step(error=error)
            raise
        if (reply := turn.last_reply()) is None:
            return
        is_final = not (turn.wants_tools or _wants_tools(reply) or is_failure(reply))
        if (veto := await loop.answered(step, reply, is_final)) is None:
            yield _as_response(step.output, reply)
            return
        exchange = [*filter(None, [reply.content]), as_content(veto, "user")]
        loop.vetoed.append((len(history), exchange))
        ctx.increment_llm_call_count()


class _Turn:
    def __init__(self, call: ModelCall, llm: Any, request: Any, is_streamed: bool) -> None:
        self.call, self._llm, self._request, self._is_streamed = call, llm, request, is_streamed
        self._whole: Any = None
        self._held: Any = None
        self.wants_tools = False  # In a reply that has already been passed on.
        _identify(call, llm, request.model)

    async def replies(self) -> Events:
        """All but the last whole reply. A stream may hold several, among its partial ones."""
        call, self._held = self.call, None
        self._request.contents = call.messages
        source = self._llm.generate_content_async(self._request, stream=self._is_streamed)
        async with aclosing(source):
            async for reply in source:
                _read(call, reply)
                if (earlier := self._held) is not None:
                    self._held, self.wants_tools = None, self.wants_tools or _wants_tools(earlier)
                    yield earlier
                if reply.partial:
                    yield reply
                else:
                    call.output = self._whole = self._held = reply

    def last_reply(self) -> Any:
        output = self.call.output
        return self._held if output is self._whole else _as_response(output, self._whole)


def _as_response(output: Any, original: Any) -> Any:
    if isinstance(output, LlmResponse):
        return output
    return (original or LlmResponse()).model_copy(update={"content": as_content(output, "model")})


def _wants_tools(reply: Any) -> bool:
    return any(part.function_call for part in field(reply.content, "parts") or ())


@contain
def _identify(call: ModelCall, llm: Any, model: str | None) -> None:
    call.name = model or llm.model
    kinds = {kind.__name__ for kind in type(llm).__mro__}
    if "LiteLlm" in kinds:
        call.name, call.provider = gateway_model(call.name)
    elif "Gemini" in kinds:
        call.provider = provider_name("vertex_ai" if llm.api_client.vertexai else "gemini")
    elif "AnthropicLlm" in kinds:
        call.provider = provider_name("vertex_ai" if "Claude" in kinds else "anthropic")


@contain
def _read(call: ModelCall, reply: Any) -> None:
    if reply.partial:
        call._note_chunk()
    bills.tell(call, call._usage, reply.model_version)
    if reply.finish_reason:
        call.attributes["gen_ai.response.finish_reasons"] = [reply.finish_reason.value]
    if is_failure(reply):
        call.fail(reply.error_message or reply.error_code)
    if (counts := reply.usage_metadata) is None:
        return
    sent = add_known(counts.prompt_token_count, counts.tool_use_prompt_token_count)
    received, thoughts = counts.candidates_token_count, counts.thoughts_token_count
    # Gemini counts thoughts apart from the answer, and LiteLLM within it. Only the total tells.
    if add_known(sent, received) != counts.total_token_count:
        received = add_known(received, thoughts)
    if sent or received:
        written = field(counts, "cache_creation_input_tokens")
        usage = Usage(sent, received, counts.cached_content_token_count, written, thoughts)
        bills.tell(call, usage, details={"usage": counts, "candidates": [reply]})
