"""SumoSpace.

Its hooks cannot veto, and miss model calls, cancellation and, in react mode, the tool's name. So
the kernel, the committee, the provider router and the tool registry are wrapped.
"""

from __future__ import annotations

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing, suppress
from typing import Any, Final

from sumospace.committee import CommitteeVerdict
from sumospace.exceptions import ConsensusFailedError
from sumospace.kernel import ExecutionTrace, SumoKernel
from sumospace.parsing import parse_llm_json
from sumospace.schemas import ExecutionStep
from sumospace.tools import ToolResult

from ..core import internal
from ..core.internal import ModelCall, Plan, Reject, Run, ToolCall
from . import clients
from .base import InvalidArguments, UnknownTool
from .frameworks import SUMOSPACE
from .patching import Seam
from .private import peek
from .providers import provider_name
from .session import Failure, Halt, Session, StreamFormat, carried, noting_raised
from .session_adapter import SessionAdapter

_KERNEL: Final = "sumospace.kernel:SumoKernel"
_ROUTER: Final = "sumospace.providers:ProviderRouter"
_MODEL_PARAMETERS: Final = ("user", "system", "schema", "temperature", "max_tokens")
_TEXT: Final = StreamFormat(lambda call, chunk: None, "".join, lambda text: [str(text)])

Messages = list[dict[str, str]]


class _Session(Session):
    feedback: Messages | None = None  # The reasons for vetoes; None outside the react loop.
    plan_rejection: Reject | None = None
    step_rejection: Reject | None = None  # Of the latest step of the plan.


class SumoSpaceAdapter(SessionAdapter):
    def accepts(self, target: object) -> bool:
        return isinstance(target, SumoKernel)

    def name_of(self, agent: Any) -> str:
        return str(getattr(agent, "name", "sumospace"))  # Kernels have no name field.

    def seams(self) -> list[Seam]:
        return [
            self.entry(f"{_KERNEL}.run", _run, "task", "session_id"),
            self.entry(f"{_KERNEL}.stream_run", _stream_run, "task", "session_id"),
            self.entry(f"{_KERNEL}.chat", _chat, "message", "session_id"),
            self.inner(f"{_KERNEL}._execute_react", _react, "trace"),
            self.inner("sumospace.committee:Committee.deliberate", _deliberate),
            self.inner("sumospace.hooks:HookRegistry.trigger", _review_cached_plan, "event"),
            self.inner(f"{_ROUTER}.complete", _complete),
            self.inner(f"{_ROUTER}.complete_structured", _complete, "user", "system"),
            self.inner(f"{_ROUTER}.stream", _stream),
            self.inner("sumospace.tools:ToolRegistry.execute", _tool_call, "name", "run_id"),
        ]


# Runs


async def _run(
    session: _Session,
    run_task: Any,
    kernel: Any,
    task: str,
    session_id: str | None = None,
    **more: Any,
) -> Any:
    trace = None

    async def body(run: Run) -> Any:
        nonlocal trace
        trace = await run_task(kernel, run.input, session_id, **more)
        _judge(session, trace)
        return trace.final_answer

    _describe(session, task, session_id)
    answer = await session.perform(body)
    if trace is None:  # An `around` hook has answered.
        trace = ExecutionTrace(task, session_id or "", None, None, None, success=True)
    trace.final_answer = answer
    return trace


def _stream_run(
    session: _Session,
    stream: Any,
    kernel: Any,
    task: str,
    session_id: str | None = None,
    **more: Any,
) -> Any:
    def note(item: Any) -> None:
        if isinstance(item, ExecutionTrace):
            session.run.output, session.is_delivered = item.final_answer, True
            _judge(session, item)

    _describe(session, task, session_id)
    return session.perform_stream(lambda run: stream(kernel, run.input, session_id, **more), note)


async def _chat(
    session: _Session,
    chat: Any,
    kernel: Any,
    message: str,
    session_id: str | None = None,
    **more: Any,
) -> Any:
    _describe(session, message, session_id)
    return await session.perform(lambda run: chat(kernel, run.input, session_id, **more))


def _describe(session: _Session, task: str, session_id: str | None) -> None:
    run, settings = session.run, session.agent.settings
    run.input, run.user_id = task, settings.user_id or None
    run.session_id = session_id or settings.session_id or None


def _judge(session: _Session, trace: Any) -> None:
    run = session.run
    halted_by = None if trace.success or session.model_error else session.step_rejection
    if (rejection := session.plan_rejection or halted_by) is not None:
        run.reject(rejection.reason, rejection.by)
    elif run.outcome is None and (session.model_error or not trace.success):
        # With no model to ask, SumoSpace makes up an answer and reports success.
        run.fail(session.model_error or trace.error)


async def _react(session: _Session, loop: Any, *args: Any) -> None:
    session.feedback = []
    try:
        await loop(*args)
    finally:
        session.feedback = None
    if session.model_error is not None:
        session.run.fail(session.model_error)
        await session.break_off(session.model_error)
    session.is_at_limit = session.step is not None
    await session.end_turn()


# Plans


async def _deliberate(session: _Session, deliberate: Any, *args: Any, **kwargs: Any) -> Any:
    return await _review(session, lambda: deliberate(*args, **kwargs))


async def _review_cached_plan(
    session: _Session, trigger: Any, registry: Any, event: str, /, *args: Any, **kwargs: Any
) -> None:
    """A plan from the cache skips the committee, but must not skip a gate."""
    if event == "on_plan_approved" and args[1].planner_output == "CACHED":

        async def cached() -> Any:
            return args[1]

        if not (verdict := await _review(session, cached)).approved:
            await trigger(registry, "on_plan_rejected", verdict.rejection_reason, verdict)
            raise ConsensusFailedError(f"Committee rejected plan: {verdict.rejection_reason}")
    await trigger(registry, event, *args, **kwargs)


async def _review(session: _Session, deliberate: Callable[[], Awaitable[Any]]) -> Any:
    verdict = CommitteeVerdict(False, None, rejection_reason="a hook left no plan")

    async def body(plan: Plan) -> Any:
        nonlocal verdict
        verdict = await deliberate()
        plan.steps, plan.reasoning = list(verdict.plan.steps), verdict.plan.reasoning
        if not verdict.approved:
            by = "critic" if verdict.rejection_reason.startswith("Critic") else "resolver"
            plan.reject(verdict.rejection_reason or verdict.resolver_output, by)
        return verdict.plan

    plan = Plan()
    try:
        await session.call(plan, body)
    except Halt as halt:
        if not isinstance(rejection := carried(halt), Reject) or rejection._owner is not plan:
            raise
        verdict.approved, verdict.rejection_reason = False, rejection.reason
    if isinstance(plan.error, Reject):
        session.plan_rejection = plan.error
    elif verdict.approved:
        verdict.plan.steps = [ExecutionStep.model_validate(step) for step in plan.steps]
    return verdict


# Model calls


async def _complete(
    session: _Session, complete: Any, router: Any, *args: Any, **kwargs: Any
) -> Any:
    options = dict(zip(_MODEL_PARAMETERS, args, strict=False)) | kwargs

    def body(call: ModelCall) -> Any:
        return complete(router, **_request(call, router, options))

    async def ask(messages: Messages) -> Any:
        return await session.call(_model_call(router, messages), body)

    def follow_up(reply: str, reason: str) -> Messages:
        feedback.append({"role": "user", "content": f"You may not finish yet: {reason}"})
        return _messages(options) + feedback

    if session.feedback is None or internal.current() is not session.run:
        return await ask(_messages(options))
    feedback: Messages = session.feedback
    limit = session.agent.settings.react_max_steps
    return await session.take_turn(_messages(options) + feedback, ask, _is_done, follow_up, limit)


async def _stream(
    session: _Session, stream: Any, router: Any, **options: Any
) -> AsyncIterator[str]:
    def request(call: ModelCall) -> Any:
        return stream(router, **_request(call, router, options))

    call = _model_call(router, _messages(options))
    async with aclosing(session.stream(call, request, _TEXT, session.is_streamed)) as chunks:
        async for chunk in chunks:
            yield chunk


def _model_call(router: Any, messages: Messages) -> ModelCall:
    provider = router.provider_instance
    names = (getattr(provider, key, None) for key in ("model", "model_id"))
    name = next((name for name in names if isinstance(name, str)), None)
    name = name or peek(router, "_model", "the model of a provider that does not name it")
    return ModelCall(name, provider_name(router.provider_name), messages)


def _messages(options: dict[str, Any]) -> Messages:
    return [{"role": r, "content": options[r]} for r in ("system", "user") if r in options]


def _request(call: ModelCall, router: Any, options: dict[str, Any]) -> dict[str, Any]:
    """The router's arguments for one attempt. Providers return bare text, so listen for usage."""
    clients.listen(call, ADAPTER.everywhere)
    texts: dict[str, list[str]] = {role: [] for role in ("system", "user") if role in options}
    for message in call.messages:
        role = "system" if message["role"] == "system" else "user"
        texts.setdefault(role, []).append(message["content"])
    return options | {role: "\n\n".join(parts) for role, parts in texts.items()}


def _is_done(reply: str) -> bool:
    with suppress(Exception):  # The loop tells the model, and asks again.
        return bool(parse_llm_json(reply)[0].get("tool", "").strip() == "done")
    return False


# Tools


async def _tool_call(
    session: _Session, run_tool: Any, registry: Any, /, name: str, run_id: Any = None, **params: Any
) -> Any:
    tool, is_invented = registry.get(name), name == "invalid_tool"
    # Guards must see each parameter under the name that the tool will get it by.
    aliases = getattr(tool, "param_aliases", {})
    call = ToolCall(name, {aliases.get(key, key): value for key, value in params.items()})
    if is_invented:  # The planner puts this in the place of a tool that does not exist.
        call.name = str(params.get("hallucinated_tool", name))
    ADAPTER.patch_class_of(tool, "run", noting_raised)
    call.instance, call.function = tool, getattr(tool, "run", None)

    def read(result: Any) -> tuple[Any, Failure]:
        if result.success:
            return result.output, None
        if tool is None or is_invented:
            return result.output, UnknownTool(result.error)
        is_invalid = result.metadata.get("validation_error")
        return result.output, InvalidArguments(result.error) if is_invalid else result.error

    def write(output: Any, failed: bool) -> Any:
        # The react loop reads a failure's `error`, and plan mode only its `output`.
        return ToolResult(name, not failed, str(output), str(output) if failed else "")

    is_plan_step = internal.current() is session.run and session.feedback is None
    if is_plan_step:
        await session.next_turn()
    result = await session.use_tool(
        call, lambda args: run_tool(registry, name, run_id, **args), read, write
    )
    session.raise_deferred()
    if is_plan_step:
        session.step_rejection = call.error if isinstance(call.error, Reject) else None
        await session.end_turn()
    return result


ADAPTER: Final = SumoSpaceAdapter(SUMOSPACE, _Session)
