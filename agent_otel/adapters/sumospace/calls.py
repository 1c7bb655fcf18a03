"""A request to the provider router is a `ModelCall`, and one to the tool registry a `ToolCall`."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import aclosing, suppress
from typing import Any, Final

from sumospace.parsing import parse_llm_json
from sumospace.tools import ToolResult

from ...kit import (
    Feature,
    Format,
    InvalidArguments,
    ModelCall,
    Reading,
    Reject,
    ResponseStream,
    Route,
    Seam,
    Step,
    ToolCall,
    UnknownTool,
    current,
    during,
    noting_exceptions,
    outcomes,
    peek,
    provider_name,
)
from .run import Messages, SumoRun

_ROUTER: Final = "sumospace.providers:ProviderRouter"
_MODEL_PARAMETERS: Final = ("user", "system", "schema", "temperature", "max_tokens")
_INVENTED: Final = "invalid_tool"  # The planner puts this in place of a tool that does not exist.


# Model calls. Providers return bare text, so the kit reads usage in their clients.


async def _complete(active: SumoRun, complete: Any, router: Any, *args: Any, **kwargs: Any) -> Any:
    options = dict(zip(_MODEL_PARAMETERS, args, strict=False)) | kwargs

    def ask(messages: Messages) -> Any:
        call = _model_call(active, router, messages)
        return active.call(call, lambda call: complete(router, **_request(call, options)))

    if (feedback := active.feedback) is None or current() is not active.run:
        return await ask(_messages(options))

    def follow_up(reply: str, reason: str) -> Messages:
        feedback.append({"role": "user", "content": f"You may not finish yet: {reason}"})
        return _messages(options) + feedback

    limit = active.run.instance.settings.react_max_steps
    return await active.take_turn(_messages(options) + feedback, ask, _is_done, follow_up, limit)


async def _stream(active: SumoRun, stream: Any, router: Any, **options: Any) -> AsyncIterator[str]:
    def send(call: ModelCall) -> Any:
        return stream(router, **_request(call, options))

    if current() is active.run:
        await active.end_react_loop()  # It did not finish, so the kernel asks for a summary.
    # The kernel drops the stream without closing it when the run is left.
    call = active.cancel_with_run(_model_call(active, router, _messages(options)))
    form = _Text(active.hooks_for(ModelCall), is_live=active.is_streamed)
    async with aclosing(active.stream(call, send, form)) as chunks:
        async for chunk in chunks:
            yield chunk


class _Text(ResponseStream[str]):
    def join(self, chunks: list[str]) -> str:
        return "".join(chunks)

    def split(self, output: Any) -> list[str]:
        return [str(output)]


def _model_call(active: SumoRun, router: Any, messages: Messages) -> ModelCall:
    names = (getattr(router.provider_instance, key, None) for key in ("model", "model_id"))
    name = next((name for name in names if isinstance(name, str)), None)
    name = name or peek(router, "_model", "the model of a provider that does not name it")
    active.latest_call = ModelCall(name, provider_name(router.provider_name), messages)
    return active.latest_call


def _messages(options: dict[str, Any]) -> Messages:
    return [{"role": r, "content": options[r]} for r in ("system", "user") if r in options]


def _request(call: ModelCall, options: dict[str, Any]) -> dict[str, Any]:
    """The router takes one system text and one user text."""
    texts: dict[str, list[str]] = {role: [] for role in ("system", "user") if role in options}
    for message in call.messages:
        role = "system" if message["role"] == "system" else "user"
        texts.setdefault(role, []).append(message["content"])
    return options | {role: "\n\n".join(parts) for role, parts in texts.items()}


def _is_done(reply: str) -> bool:
    with suppress(Exception):  # The loop asks again after a reply that it cannot parse.
        return bool(parse_llm_json(reply)[0].get("tool", "").strip() == "done")
    return False


# Tool calls


async def _execute(
    active: SumoRun, execute: Any, registry: Any, /, name: str, run_id: Any = None, **params: Any
) -> Any:
    tool = registry.get(name)
    # Guards must see each parameter under the name that the tool will get it by.
    aliases = getattr(tool, "param_aliases", {})
    call = ToolCall(name, {aliases.get(key, key): value for key, value in params.items()})
    if name == _INVENTED:
        call.name = str(params.get("hallucinated_tool", name))
    active.attachment.adapter.patches.patch_class_of(tool, "run", noting_exceptions)
    call.instance, call.function = tool, getattr(tool, "run", None)

    is_plan_step = current() is active.run and active.feedback is None
    if is_plan_step:
        await active.begin_step(None)
    result = await active.call(
        call, lambda call: execute(registry, name, run_id, **call.args), _Result(name)
    )
    active.raise_deferred()
    if is_plan_step:
        active.step_rejection = call.error if isinstance(call.error, Reject) else None
        with active.carrying():
            await active.end_step()
    return result


class _Result(Format[Any]):
    def __init__(self, name: str) -> None:
        self._name = name

    def read(self, op: ToolCall, result: Any) -> Reading:
        if result.success:
            return Reading(result.output)
        if op.instance is None or self._name == _INVENTED:
            return Reading(result.output, UnknownTool(result.error))
        if result.metadata.get("validation_error"):
            return Reading(result.output, InvalidArguments(result.error))
        return Reading(result.output, result.error or "failed")

    def write(self, op: ToolCall, output: Any, original: Any) -> Any:
        if op.outcome == outcomes.ERROR:
            return self.write_error(op, str(output))
        return ToolResult(self._name, True, str(output))

    def write_error(self, op: ToolCall, text: str) -> Any:
        # The react loop reads a failure's `error`, and plan mode only its `output`.
        return ToolResult(self._name, False, text, text)


_MODELS: Final = (
    Seam(f"{_ROUTER}.complete", during(SumoRun, _complete)),
    Seam(f"{_ROUTER}.complete_structured", during(SumoRun, _complete), ("user", "system")),
    Seam(f"{_ROUTER}.stream", during(SumoRun, _stream)),
)
_TOOLS: Final = Seam(
    "sumospace.tools:ToolRegistry.execute", during(SumoRun, _execute), ("name", "run_id")
)

FEATURES: Final = (
    Feature("model calls and the react loop's steps", [Route(_MODELS)], sees=(ModelCall, Step)),
    Feature("tool calls and a plan's steps", [Route([_TOOLS])], sees=(ToolCall, Step)),
)
