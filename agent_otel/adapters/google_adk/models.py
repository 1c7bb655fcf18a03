"""Each request to the model is a `ModelCall`; those that an agent makes also begin a `Step`.

ADK counts an agent's request against `max_llm_calls` just before it sends it. That tells it apart
from one that a model passes on to another, or that a callback or one of our hooks makes.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import aclosing, suppress
from functools import partial
from typing import Any, Final

from google.adk.models import BaseLlm, LlmResponse

from ...kit import (
    Feature,
    ModelCall,
    Patches,
    Reading,
    Route,
    Seam,
    Step,
    StreamFormat,
    Turn,
    Usage,
    add_known,
    during,
    field,
    gateway_model,
    note_chunk,
    provider_name,
    refuse_hosted,
    refuse_unseen,
)
from .methods import wrap_on_lookup
from .run import AdkRun, Events, as_content, failure_in
from .tools import wrap_lookalike

# Takes the messages and the format, and returns the replies of one model call.
Ask = Callable[[Any, "_Replies"], Events]


def _count_request(active: AdkRun, count: Any, context: Any) -> Any:
    counted = count(context)
    if not field(context.run_config, "support_cfc"):
        active.on_request = partial(_take_turn, active, partial(count, context))
    return counted


async def _summarize(active: AdkRun, summarize: Any, *args: Any, **options: Any) -> Any:
    """Compacting a session is a model call outside any turn."""
    active.on_request = lambda ask, contents: ask(contents, _Replies())
    try:
        return await summarize(*args, **options)
    finally:
        active.on_request = None


def _generate(active: AdkRun, generate: Any, llm: Any, /, *args: Any, **options: Any) -> Any:
    on_request, active.on_request = active.on_request, None
    if on_request is None:
        return generate(llm, *args, **options)
    request = args[0] if args else options["llm_request"]
    # These raise now: from inside the stream, `on_model_error_callback` could hide their errors.
    active.raise_deferred()
    refuse_hosted(field(request.config, "tools"))
    with active.contain:
        for tool in request.tools_dict.values():
            wrap_lookalike(active, tool)
    name = request.model or llm.model  # Read once: a `FallbackModel` overwrites the request's.

    def send(call: ModelCall) -> Any:
        request.contents = call.messages
        return generate(llm, *args, **options)

    def ask(messages: Any, form: _Replies) -> Events:
        call = ModelCall(name, messages=messages)
        with active.contain:
            _identify_provider(call, llm)
        return active.stream(call, send, form)

    return on_request(ask, list(request.contents))


def refuse_if_missed(active: AdkRun) -> None:
    """Call this before an agent's reply is used: ADK may have asked a model that we do not wrap."""
    if active.on_request is not None:
        active.on_request = None
        refuse_unseen("the calls of a model that is no BaseLlm", Step, ModelCall)


async def _take_turn(active: AdkRun, count: Any, ask: Ask, history: list[Any]) -> Events:
    def messages() -> list[Any]:
        merged = list(history)
        for position, exchange in reversed(active.vetoed):
            merged[position:position] = exchange
        return merged

    def follow_up(reply: Any, reason: str) -> list[Any]:
        exchange = [*filter(None, [reply.content]), as_content(reason, "user")]
        active.vetoed.append((len(history), exchange))
        count()
        return messages()

    turn = Turn(active, messages(), follow_up)
    while await turn.begin():
        form, wants_tools = _Replies(), False
        async with turn, aclosing(ask(turn.messages, form)) as replies:
            async for reply in replies:
                wants_tools = wants_tools or _wants_tools(reply)
                if reply is not form.last:
                    yield reply
        if form.last is None:
            return
        await turn.finish(form.last, not (wants_tools or failure_in(form.last)))
    yield _as_response(turn.output, form.last)


class _Replies(StreamFormat[Any]):
    """A stream may have several whole replies among its partial ones. The last is the output."""

    output_limit = None
    last: Any = None  # The latest reply if it is whole. It is held back, as hooks may replace it.

    def begin(self, call: ModelCall) -> None:
        self.last = None

    def read_chunk(self, call: ModelCall, reply: Any) -> Reading:
        self.last = None if reply.partial else reply
        if reply.partial:
            note_chunk(call)
        usage = reply.usage_metadata and _usage(reply.usage_metadata)
        return Reading(
            self.last,
            failure_in(reply),
            usage=usage,
            model=reply.model_version,
            finish_reason=field(reply.finish_reason, "value"),
            details={"usage": reply.usage_metadata, "candidates": [reply]} if usage else None,
        )

    def releasable(self, call: ModelCall, held: list[Any]) -> int:
        return len(held) - (self.last is not None)

    def write(self, call: ModelCall, output: Any, held: Iterable[Any] | None) -> list[Any]:
        self.last = _as_response(output, self.last)
        return [self.last]


def _as_response(output: Any, original: Any) -> Any:
    if isinstance(output, LlmResponse):
        return output
    return (original or LlmResponse()).model_copy(update={"content": as_content(output, "model")})


def _wants_tools(reply: Any) -> bool:
    parts = field(reply.content, "parts") or ()
    return not reply.partial and any(part.function_call for part in parts)


def _identify_provider(call: ModelCall, llm: Any) -> None:
    kinds = {kind.__name__ for kind in type(llm).__mro__}
    if "LiteLlm" in kinds:
        call.name, call.provider = gateway_model(call.name)
    elif "Gemini" in kinds:
        with suppress(ValueError):  # The client has no key, and the request will say so.
            call.provider = provider_name("vertex_ai" if llm.api_client.vertexai else "gemini")
    elif "AnthropicLlm" in kinds:
        call.provider = provider_name("vertex_ai" if "Claude" in kinds else "anthropic")


def _usage(counts: Any) -> Usage | None:
    sent = add_known(counts.prompt_token_count, counts.tool_use_prompt_token_count)
    received, thoughts = counts.candidates_token_count, counts.thoughts_token_count
    # Gemini counts thoughts apart from the answer, and LiteLLM within it. The total shows which.
    if add_known(sent, received) != counts.total_token_count:
        received = add_known(received, thoughts)
    if not (sent or received):
        return None
    written = field(counts, "cache_creation_input_tokens")
    return Usage(sent, received, counts.cached_content_token_count, written, thoughts)


def _install(patches: Patches) -> None:
    wrap_on_lookup(patches, BaseLlm, "generate_content_async", during(AdkRun, _generate))


_GENERATE: Final = Seam("google.adk.models:BaseLlm.generate_content_async", None, ("llm_request",))
_COUNT: Final = Seam(
    "google.adk.agents:InvocationContext.increment_llm_call_count", during(AdkRun, _count_request)
)
_SUMMARIZE: Final = Seam(
    "google.adk.apps.llm_event_summarizer:LlmEventSummarizer.maybe_summarize_events",
    during(AdkRun, _summarize),
)

FEATURES: Final = [
    Feature("model calls", [Route([_GENERATE, _COUNT], install=_install)], sees=(Step, ModelCall)),
    Feature("the model calls that compact a session", [Route([_SUMMARIZE])], sees=(ModelCall,)),
]
