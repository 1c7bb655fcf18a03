"""Exo, and Orbiter as it used to be called.

Its hooks do not fire for a run, miss every kind of early end, and repeat a paid model call if one
raises. So its runner and the methods of its loop are wrapped.
"""

from __future__ import annotations

import asyncio
import json
import re
from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing, suppress
from importlib import import_module, util
from types import SimpleNamespace
from typing import Any, Final

from ..core import internal
from ..core.internal import ModelCall, Plan, Reject, Run, ToolCall, Usage, outcomes, phases
from . import bills, clients
from .base import InvalidArguments, UnknownTool
from .frameworks import EXO
from .patching import Seam
from .private import peek, required
from .providers import provider_name
from .session import Failure, Halt, Session, StreamFormat, carried, note_raised
from .session_adapter import SessionAdapter

_PACKAGES: Final = EXO.hallmarked_packages()
_SPAWN_SUFFIX: Final = re.compile(r"(?<=_spawn)_[0-9a-f]{8}")  # Random: one metric series a child.


class _Session(Session):
    def module(self, name: str) -> Any:
        """From whichever of the two packages the agent comes from."""
        packages = (kind.__module__.partition(".")[0] for kind in type(self.agent).__mro__)
        return import_module(f"{next(each for each in packages if each in _PACKAGES)}.{name}")


class ExoAdapter(SessionAdapter):
    def accepts(self, target: object) -> bool:
        return any(
            isinstance(target, (exo.Agent, exo.Swarm)) for exo in map(import_module, _PACKAGES)
        )

    def name_of(self, agent: Any) -> str:
        return _SPAWN_SUFFIX.sub("", agent.name)

    def seams(self) -> list[Seam]:
        return [seam for package in _PACKAGES for seam in self._seams_in(package)]

    def _seams_in(self, exo: str) -> Iterator[Seam]:
        required(EXO, f"{exo}.runner:_resolve_provider")
        for module in ("runner", "swarm"):
            yield self.entry(f"{exo}.{module}:call_runner", _run, "input")
        yield self.entry(f"{exo}.agent:Agent.run", _run, "input")
        yield self.entry(f"{exo}.swarm:Swarm.run", _run, "input")
        yield self.entry(f"{exo}.runner:run.stream", _stream, "input", "provider")
        yield self.entry(f"{exo}.swarm:Swarm.stream", _stream, "input")
        yield self.inner(f"{exo}.agent:Agent._run_inner", _watch_provider, "provider")
        yield self.inner(f"{exo}.agent:Agent._call_llm", _turn, "msg_list")
        yield self.inner(f"{exo}.agent:Agent._execute_tools", _tool_calls, "actions")
        for module in ("runner", "agent"):
            yield self.inner(f"{exo}.{module}:parse_tool_arguments", _parse_arguments)
        for module in ("runner", "_internal.call_runner"):
            yield self.inner(f"{exo}.{module}:prepare_planned_execution", _plan, "provider")
        if util.find_spec(f"{exo}.tool_context"):  # Orbiter has neither this nor rails.
            yield self.inner(f"{exo}.tool_context:ToolContext.require_approval", _ask_a_person)
            veto = import_module(f"{exo}.rail").RailAbortError
            outcomes.register_control_flow(veto, outcomes.REJECTED)


# Runs


async def _run(session: _Session, start: Any, /, agent: Any, input: Any, **options: Any) -> Any:
    # `Agent.run` returns the last response, and the others a `RunResult`.
    is_direct = start.__qualname__ == "Agent.run"
    kind, field = ("AgentOutput", "text") if is_direct else ("RunResult", "output")
    result = None

    async def body(run: Run) -> Any:
        nonlocal result
        result = await start(agent, run.input, **options)
        return getattr(result, field)

    _describe(session, input, options)
    output = await session.perform(body)
    if result is None:  # An `around` hook has answered.
        return getattr(session.module("types"), kind)(**{field: output})
    return result if output is getattr(result, field) else result.model_copy(update={field: output})


def _stream(session: _Session, stream: Any, /, agent: Any, input: Any, **options: Any) -> Any:
    run, speaker = session.run, None
    pieces: list[str] = []

    def begin(run: Run) -> Any:
        if hasattr(agent, "hook_manager"):
            provider = options.get("provider") or session.module("runner")._resolve_provider(agent)
            options["provider"] = provider and _Provider(session, provider)
        return stream(agent, run.input, **options)

    def note(event: Any) -> None:
        # The output is what the last agent said after its last tool call.
        nonlocal speaker
        if event.type == "tool_call" or (event.type == "text" and event.agent_name != speaker):
            pieces.clear()
        if event.type == "text":
            speaker = event.agent_name
            pieces.append(event.text)

    def ended() -> None:
        run.output = "".join(pieces)

    _describe(session, input, options)
    return session.perform_stream(begin, note, ended)


def _describe(session: _Session, input: Any, options: dict[str, Any]) -> None:
    session.run.input = input
    own_id = getattr(session.agent, "conversation_id", None)
    session.run.session_id = options.get("conversation_id") or own_id


async def _plan(
    session: _Session, prepare: Any, agent: Any, input: Any, messages: Any, provider: Any, **kw: Any
) -> Any:
    # The planner is a sub-agent, and may need to copy the real provider.
    provider = provider.provider if isinstance(provider, _Provider) else provider
    if not getattr(agent, "planning_enabled", False):
        return await prepare(agent, input, messages, provider, **kw)
    prepared = (input, messages)

    async def body(plan: Plan) -> Any:
        nonlocal prepared
        prepared = await prepare(agent, input, messages, provider, **kw)
        return prepared[0]

    plan = Plan()
    plan._limits = {"steps": "Exo's plan is text: rewrite its output"}
    try:
        return await session.call(plan, body), prepared[1]
    except Halt as halt:
        if isinstance(rejection := carried(halt), Reject) and rejection._owner is plan:
            raise Halt from Reject(rejection.reason, rejection.by)  # Exo plans only once.
        raise


# Turns and model calls


async def _watch_provider(
    session: _Session, loop: Any, *args: Any, provider: Any, **options: Any
) -> Any:
    return await loop(*args, provider=_Provider(session, provider), **options)


async def _turn(session: _Session, ask: Any, agent: Any, history: list[Any], *rest: Any) -> Any:
    def follow_up(reply: Any, reason: str) -> list[Any]:
        types = session.module("types")
        history.extend(
            [types.AssistantMessage(content=reply.text), types.UserMessage(content=reason)]
        )
        return history

    return await session.take_turn(
        history,
        lambda messages: ask(agent, messages, *rest),
        lambda reply: not reply.tool_calls,
        follow_up,
        agent.max_steps,
    )


class _Provider:
    """Stands in for the provider in one run. Each attempt is a model call."""

    def __init__(self, session: _Session, provider: Any) -> None:
        self._session, self.provider = session, provider

    def __getattr__(self, name: str) -> Any:
        return getattr(self.provider, name)

    async def complete(self, messages: Any, **options: Any) -> Any:
        async def body(call: ModelCall) -> Any:
            response = await self.provider.complete(self._listen(call), **options)
            with self._session.contain:
                call.record(response)
                bills.tell(call, _usage(response))
            return response

        output = await self._session.call(self._call(messages), body)
        return self._response(output, []) if isinstance(output, str) else output

    async def stream(self, messages: Any, **options: Any) -> AsyncIterator[Any]:
        def request(call: ModelCall) -> Any:
            return self.provider.stream(self._listen(call), **options)

        session, uses_tools = self._session, False
        call = self._call(await session.next_turn(messages))
        form = StreamFormat(_note_chunk, self._join, self._split)
        async with aclosing(session.stream(call, request, form)) as chunks:
            async for chunk in chunks:
                uses_tools = uses_tools or bool(chunk.tool_call_deltas)
                yield chunk
        await session.replied(call.output, final=not uses_tools)

    def _call(self, messages: Any) -> ModelCall:
        agent, config = self._session.agent, getattr(self.provider, "config", None)
        provider = provider_name(getattr(config, "provider", agent.provider_name))
        return ModelCall(getattr(config, "model_name", agent.model_name), provider, messages)

    def _listen(self, call: ModelCall) -> Any:
        # Exo drops cached and reasoning tokens, and leaves Anthropic's cache out of the input.
        clients.listen(call, ADAPTER.everywhere)
        return call.messages

    def _response(self, text: str, calls: list[Any]) -> Any:
        usage = self._session.module("types").Usage()
        return SimpleNamespace(role="assistant", content=text, tool_calls=calls, usage=usage)

    def _join(self, chunks: list[Any]) -> Any:
        calls: dict[int, dict[str, Any]] = {}
        for delta in (delta for chunk in chunks for delta in chunk.tool_call_deltas):
            call = calls.setdefault(delta.index, {"id": "", "name": "", "arguments": ""})
            call["arguments"] += delta.arguments
            for key in ("id", "name", "thought_signature"):
                if value := getattr(delta, key, None):
                    call[key] = value
        kind = self._session.module("types").ToolCall
        text = "".join(chunk.delta for chunk in chunks)
        return self._response(text, [kind(**call) for call in calls.values()])

    def _split(self, output: Any) -> list[Any]:
        response = self._response(output, []) if isinstance(output, str) else output
        calls = [SimpleNamespace(index=i, **vars(c)) for i, c in enumerate(response.tool_calls)]
        return [SimpleNamespace(delta=response.content, tool_call_deltas=calls, usage=None)]


def _note_chunk(call: ModelCall, chunk: Any) -> None:
    if usage := _usage(chunk):
        bills.tell(call, usage)
    if reason := getattr(chunk, "finish_reason", None):
        call.attributes["gen_ai.response.finish_reasons"] = [reason]


def _usage(response: Any) -> Usage:
    usage = response.usage  # Zeros where the provider said nothing.
    is_known = usage and (usage.input_tokens or usage.output_tokens)
    return Usage(usage.input_tokens, usage.output_tokens) if is_known else Usage()


# Tools


def _parse_arguments(session: _Session, parse: Any, calls: list[Any]) -> Any:
    try:
        return parse(calls)
    except Exception as error:  # Exo then runs none of this turn's calls.
        with session.contain:
            for call in calls:
                failed = session.adopt(ToolCall(call.name, call.arguments, call.id))
                phases.report(failed, InvalidArguments(error))
        raise


async def _tool_calls(session: _Session, run_tools: Any, agent: Any, actions: list[Any]) -> Any:
    for tool in agent.tools.values():
        ADAPTER.patch_class_of(tool, "execute", ADAPTER.in_session(_execute))
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(_tool_call(session, run_tools, action)) for action in actions]
    session.raise_deferred()
    return [task.result() for task in tasks]


async def _tool_call(session: _Session, run_tools: Any, action: Any) -> Any:
    call = ToolCall(action.tool_name, action.arguments, action.tool_call_id)
    _identify(call, session.agent.tools.get(action.tool_name))

    async def execute(args: dict[str, Any]) -> Any:
        try:
            [result] = await run_tools(
                session.agent, [action.model_copy(update={"arguments": args})]
            )
        except ExceptionGroup as group:  # One of Exo's own hooks; our task group wraps it again.
            raise group.exceptions[0] from None
        return result

    def read(result: Any) -> tuple[Any, Failure]:
        if result.error is None:
            return result.content, _reported_error(result.content)
        return result.error, UnknownTool(result.error) if call.instance is None else result.error

    def write(output: Any, failed: bool) -> Any:
        if not isinstance(output, str | list):
            output = json.dumps(output, default=str) if isinstance(output, dict) else str(output)
        said = {"error": str(output)} if failed else {"content": output}
        kind = session.module("types").ToolResult
        return kind(tool_call_id=action.tool_call_id, tool_name=action.tool_name, **said)

    return await session.use_tool(call, execute, read, write)


async def _execute(session: _Session, run_tool: Any, tool: Any, /, **args: Any) -> Any:
    """`Tool.execute`, which code written by the model calls directly when `ptc` is on."""
    outer = internal.current()
    if isinstance(outer, ToolCall) and outer.instance is tool:
        try:
            return await run_tool(tool, **args)
        except Exception as error:
            is_wrapper = isinstance(error, session.module("tool").ToolError)
            note_raised(error.__cause__ or error if is_wrapper else error)
            raise
    if not any(own is tool for own in getattr(session.agent, "tools", {}).values()):
        return await run_tool(tool, **args)

    injected = {name: args.pop(name) for name, value in list(args.items()) if _is_context(value)}
    call = ToolCall(tool.name, args)
    _identify(call, tool)

    def write(output: Any, failed: bool) -> Any:
        if failed:
            raise session.module("tool").ToolError(output)
        return output

    return await session.use_tool(
        call,
        lambda args: run_tool(tool, **args, **injected),
        lambda output: (output, _reported_error(output)),
        write,
    )


def _identify(call: ToolCall, tool: Any) -> None:
    call.instance = tool
    if any(kind.__name__ == "FunctionTool" for kind in type(tool).__mro__):
        call.function = peek(tool, "_fn", "a tool's function")
    else:
        call.function = getattr(tool, "execute", None)


def _is_context(value: Any) -> bool:
    return any(kind.__name__ == "ToolContext" for kind in type(value).__mro__)


def _reported_error(content: Any) -> str | None:
    """The message in a result made by Exo's `tool_error`."""
    if isinstance(content, str) and content.startswith('{"status": "error", "error":'):
        with suppress(ValueError):
            return str(json.loads(content)["error"])
    return None


async def _ask_a_person(session: _Session, ask: Any, *args: Any, **kwargs: Any) -> None:
    call = internal.current() or session.run
    try:
        with call.waiting():
            await ask(*args, **kwargs)
    except Exception as error:
        if isinstance(call, ToolCall) and "denied by human" in str(error):
            call.reject(str(error), by="human")
        raise


ADAPTER: Final = ExoAdapter(EXO, _Session)
