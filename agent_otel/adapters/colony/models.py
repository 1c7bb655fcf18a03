"""Each request to the LLM cluster is a `ModelCall`."""

from __future__ import annotations

import math
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, Final

from polymathera.colony.cluster.models import InferenceRequest, InferenceResponse
from polymathera.colony.deployment_names import get_deployment_names

from ...core.internal import Terms, attempt_cost, provider_call
from ...kit import Adapter, Feature, Format, ModelCall, Reading, Route, Seam, Usage, current, record
from ...kit.recorders import serving_remote_call
from .run import ColonyRun, Proceed, first_argument

_HANDLE: Final = "polymathera.colony.distributed.ray_utils.serving.handle:DeploymentHandle"
_DEPLOYMENT: Final = "polymathera.colony.cluster.remote_deployment:RemoteLLMDeployment"
_UNKNOWN_LIFETIME: Final = "cache_write_unknown"  # A part that no price list has.


def feature(adapter: Adapter[ColonyRun]) -> Feature:
    """Colony's attention and critique components ask the cluster without the agent's `infer`."""

    def wrap(find: Any) -> Any:
        def find_endpoint(handle: Any, name: str) -> Any:
            found = find(handle, name)
            return partial(_ask_directly, adapter, handle, found) if name == "infer" else found

        return find_endpoint

    route = Route([Seam(f"{_HANDLE}.__getattr__", wrap)])
    return Feature("direct calls of the LLM cluster", [route], sees=(ModelCall,))


def _serving(answer: Any) -> Any:
    """A model's deployment is a process of its own, where no call of ours is open."""

    async def serve(*args: Any, **kwargs: Any) -> Any:
        with serving_remote_call():
            return await answer(*args, **kwargs)

    return serve


async def infer(active: ColonyRun, invocation: Any, proceed: Proceed) -> Any:
    def send(prompt: Any) -> Awaitable[Any]:
        if invocation.args:
            invocation.args = (prompt, *invocation.args[1:])
        elif prompt is not None:
            invocation.kwargs = {**invocation.kwargs, "prompt": prompt}
        return proceed()

    response = await _ask(active, first_argument(invocation, "prompt"), send)
    active.run.output = getattr(response, "generated_text", None)
    return response


async def _ask_directly(
    adapter: Adapter[ColonyRun], handle: Any, ask: Any, /, *args: Any, **kwargs: Any
) -> Any:
    request = args[0] if args else kwargs.get("request")
    if isinstance(current(), ModelCall) or not isinstance(request, InferenceRequest):
        return await ask(*args, **kwargs)

    def send(prompt: Any) -> Any:
        sent = request.model_copy(update={"prompt": prompt})
        return ask(sent, *args[1:], **kwargs) if args else ask(**{**kwargs, "request": sent})

    if (active := ColonyRun.current()) is not None:
        return await _ask(active, request.prompt, send)
    # The cluster passes each request on to a model's deployment, which must not count it again.
    everywhere, name = adapter.everywhere, handle.deployment_name
    if not everywhere.active or name != str(get_deployment_names().llm_cluster):
        return await ask(*args, **kwargs)
    own = ColonyRun(everywhere, everywhere.run(name))
    return await own.call(own.run, lambda run: _ask(own, request.prompt, send))


async def _ask(active: ColonyRun, prompt: Any, send: Callable[[Any], Awaitable[Any]]) -> Any:
    # The cluster chooses the model, and names it only in its answer.
    call = ModelCall(messages=prompt)
    return await active.call(call, lambda call: send(call.messages), _Response())


class _Response(Format[Any]):
    def read(self, op: ModelCall, result: Any) -> Reading:
        metadata = result.metadata
        op.provider, op.response_model = metadata.get("provider"), metadata.get("model")
        op.name = op.response_model or op.name
        sent, estimate = metadata.get("input_tokens"), metadata.get("cost_usd")
        received = metadata.get("output_tokens", result.tokens_generated or None)
        read, written = metadata.get("cache_read_tokens"), metadata.get("cache_write_tokens")
        parts = {}
        if op.provider == "anthropic" and sent is not None:  # Its count leaves the cache out.
            if written:
                parts = _cache_lifetime(op, Usage(sent, received, read, written), estimate)
            sent += (read or 0) + (written or 0)
        record(op, Reading(usage=Usage(sent, received, read, written), parts=parts))
        if _UNKNOWN_LIFETIME not in parts and attempt_cost(op) is None:
            op.cost = estimate or None
        return Reading(result.generated_text)

    def write(self, op: ModelCall, output: Any, original: Any) -> Any:
        if original is not None:
            return original.model_copy(update={"generated_text": output})
        return InferenceResponse(
            request_id="", generated_text=output, tokens_generated=0, latency_ms=0
        )


def _cache_lifetime(call: ModelCall, usage: Usage, estimate: float | None) -> dict[str, int]:
    """Finds the lifetime whose price gives Colony's estimate, which is of these raw counts."""
    written, pricer = usage.cache_write_tokens or 0, provider_call.pricer
    for parts in ({}, {"cache_write_1h": written}):
        listed = pricer(call, usage, Terms(parts)) if pricer else None
        if (listed is None and not parts) or (listed and math.isclose(listed, estimate or 0)):
            return parts
    return {_UNKNOWN_LIFETIME: written}


DEPLOYMENTS: Final = Feature(
    "the link between a deployment's request and its agent's call, without which both count",
    [Route([Seam(f"{_DEPLOYMENT}.infer", _serving)])],
)
