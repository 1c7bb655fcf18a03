"""Mantis.

Its hooks see no model call, no end of a failed run and no tool as it runs, and its tracer can steer
nothing. Neither reaches a sub-agent or `query()`. So the methods of its loop are wrapped.
"""

from __future__ import annotations

import json
import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing, suppress
from typing import Any, Final

from mantis_agent import events
from mantis_agent.agent import Agent
from mantis_agent.errors import BudgetExceededError, StreamProtocolError
from mantis_agent.types import AssistantMessage, TextBlock, ToolResultBlock, ToolUseBlock

from ..core import internal
from ..core.internal import ModelCall, Reject, Run, ToolCall, Usage, outcomes, phases
from . import bills, clients
from .base import InvalidArguments, UnknownTool
from .frameworks import MANTIS
from .patching import Seam
from .private import peek, required
from .providers import provider_name
from .session import Failure, Session, StreamFormat, note_raised
from .session_adapter import SessionAdapter

_AGENT: Final = "mantis_agent.agent:Agent"
_EXECUTOR: Final = "mantis_agent.streaming.executor:StreamingToolExecutor"

_AssistantAssembler: Final = required(MANTIS, "mantis_agent.agent:_AssistantAssembler")
_merge_usage: Final = required(MANTIS, "mantis_agent.agent:_merge_usage")
_as_block_content: Final = required(MANTIS, "mantis_agent.streaming.executor:_as_block_content")
_stringify: Final = required(MANTIS, "mantis_agent.streaming.executor:_stringify")

# Keys of an operation's state.
_RESULTS: Final = "mantis.results"
_USAGE: Final = "mantis.usage"

# How Mantis begins the result of a call that it has refused, and who decided.
_REFUSALS: Final = {
    "permission denied: denied by user": "human",
    "permission denied:": "permissions",
    "blocked by hook:": "PreToolUse",
    "Stopping:": "max_repeated_tool_calls",
}


class _Session(Session):
    asking: ModelCall | None = None  # The latest turn's.
    shows_events = False

    @property
    def reply(self) -> Any:
        return self.asking and self.asking.output


class MantisAdapter(SessionAdapter):
    def accepts(self, target: object) -> bool:
        return isinstance(target, Agent)

    def name_of(self, agent: Any) -> str:
        # Agents have no name field. A sub-agent is known by the tool that it stands behind.
        if isinstance(name := getattr(agent, "name", None), str):
            return name
        is_sub_agent = isinstance(op := internal.current(), ToolCall) and self.session()
        return op.name if op and is_sub_agent else "mantis"

    def seams(self) -> list[Seam]:
        return [
            self.entry(f"{_AGENT}.run", _run, "messages"),
            self.entry(f"{_AGENT}.run_iter", _run_iter, "messages"),
            self.entry(f"{_AGENT}.stream", _run_one_call, "messages"),
            self.inner(f"{_AGENT}._stream_with_fallback", _turn, "messages"),
            self.inner(f"{_AGENT}._provider_stream", _model_call, "messages"),
            self.inner(f"{_AGENT}._summary_call", _summarise, "kwargs"),
            self.inner(f"{_AGENT}._preflight_call", _screen, "call"),
            self.inner("mantis_agent.permissions:_resolve_ask", _ask_a_person),
            self.inner(f"{_EXECUTOR}._invoke", _tool_call, "idx", "tool", "block"),
            self.inner(f"{_EXECUTOR}._record_result", _hold_result, "idx", "result"),
        ]


# Runs


async def _run(session: _Session, run_loop: Any, agent: Any, messages: Any, **more: Any) -> Any:
    answer = None

    async def body(run: Run) -> Any:
        nonlocal answer
        await run_loop(agent, _take_input(run, messages), **more)
        _judge_ending(session)
        answer = next((m for m in reversed(messages) if isinstance(m, AssistantMessage)), None)
        return answer

    session.run.input = list(messages)
    output = await session.perform(body)
    if output is not answer:
        position = next((i for i, m in enumerate(messages) if m is answer), len(messages))
        messages[position : position + 1] = [_as_message(output)]
    return messages


def _run_iter(session: _Session, run_iter: Any, agent: Any, messages: Any, **more: Any) -> Any:
    def note(message: Any) -> None:
        if isinstance(message, AssistantMessage):
            session.run.output = message
        session.is_delivered = isinstance(message, AssistantMessage) and session.has_answered

    session.run.input = list(messages)
    return session.perform_stream(
        lambda run: run_iter(agent, _take_input(run, messages), **more),
        note,
        lambda: _judge_ending(session),
    )


def _run_one_call(session: _Session, stream: Any, agent: Any, messages: list[Any]) -> Any:
    def ended() -> None:
        session.run.output = session.reply

    session.run.input, session.shows_events = messages, True
    return session.perform_stream(lambda run: stream(agent, run.input), lambda event: None, ended)


def _take_input(run: Run, messages: list[Any]) -> list[Any]:
    messages[:] = run.input  # Mantis adds to the caller's own list, and the caller reads it.
    return messages


def _judge_ending(session: _Session) -> None:
    run, agent = session.run, session.agent
    cause = peek(agent, "_stop_cause", "a cancellation or the step limit")
    if cause == "cancelled":
        run.outcome = outcomes.CANCELLED
    elif not run._steps and agent.max_steps:
        run.reject("the prompt was blocked", by="UserPromptSubmit")
    session.is_at_limit = cause == "max_steps"


# Turns and model calls


async def _turn(session: _Session, ask: Any, agent: Any, messages: list[Any]) -> AsyncIterator[Any]:
    uses_tools = False
    async with aclosing(ask(agent, await session.next_turn(messages))) as stream:
        async for event in stream:
            uses_tools = uses_tools or _begins_tool_use(event)
            yield event
    if (reason := await session.replied(session.reply, final=not uses_tools)) is not None:
        agent.steer(reason.strip() or "Try again.")


async def _model_call(
    session: _Session, request: Any, agent: Any, messages: list[Any]
) -> AsyncIterator[Any]:
    def begin(call: ModelCall) -> Any:
        call.state.pop(_USAGE, None)
        clients.listen(call, ADAPTER.everywhere)
        return request(agent, call.messages)

    run = session.run
    call = session.asking = ModelCall(agent.model, _provider(agent), messages)
    is_shown = agent.on_event is not None or session.shows_events
    # Mantis starts a tool while the model still speaks, before guards can know what that cost.
    is_guarded = (
        run._active_hooks.chain(ToolCall).before or run._active_hooks.chain(ModelCall).after
    )
    held: list[Any] = []
    async with aclosing(session.stream(call, begin, _EVENTS, is_shown)) as stream:
        async for event in stream:
            if held or (is_guarded and _begins_tool_use(event)):
                held.append(event)
            else:
                yield event
    for event in held:
        yield event


async def _summarise(session: _Session, request: Any, agent: Any, kwargs: dict[str, Any]) -> Any:
    async def body(call: ModelCall) -> None:
        clients.listen(call, ADAPTER.everywhere)
        call.output = await request(agent, {**kwargs, "messages": call.messages})
        _count(call, call.output.usage)

    call = ModelCall(kwargs.get("model"), _provider(agent), kwargs.get("messages"))
    return _as_message(await session.call(call, body))


def _provider(agent: Any) -> str | None:
    hint = peek(agent, "_provider_hint", "the provider behind a compatible API")
    return provider_name(hint or getattr(agent.provider, "name", None))


def _begins_tool_use(event: Any) -> bool:
    return isinstance(event, events.ContentBlockStart) and isinstance(event.block, ToolUseBlock)


def _note_event(call: ModelCall, event: Any) -> None:
    if isinstance(event, events.MessageStart):
        bills.tell(call, call._usage, event.model)
    elif isinstance(event, events.MessageDelta):
        if event.stop_reason:
            call.attributes["gen_ai.response.finish_reasons"] = [event.stop_reason]
        if event.usage is not None:
            call.state[_USAGE] = _merge_usage(call.state.get(_USAGE), event.usage)
            _count(call, call.state[_USAGE])


def _count(call: ModelCall, usage: Any) -> None:
    if usage is not None and (usage.input_tokens or usage.output_tokens):
        cached = usage.cache_read_input_tokens or None, usage.cache_creation_input_tokens or None
        bills.tell(call, Usage(usage.input_tokens, usage.output_tokens, *cached))


def _join(stream: list[Any]) -> Any:
    assembler = _AssistantAssembler()
    with suppress(StreamProtocolError):  # Mantis meets the same fault, and deals with it.
        for event in stream:
            assembler.feed(event)
        return assembler.finalize()
    return None


def _split(output: Any) -> Iterator[Any]:
    message = _as_message(output)
    yield events.MessageStart(message_id="", model="")
    for index, block in enumerate(message.content):
        yield events.ContentBlockStart(index=index, block=block)
        if isinstance(block, ToolUseBlock):
            yield events.ContentBlockDelta(index, events.InputJsonDelta(json.dumps(block.input)))
        yield events.ContentBlockStop(index=index)
    yield events.MessageDelta(stop_reason=message.stop_reason, usage=message.usage)
    yield events.MessageStop()


def _as_message(output: Any) -> Any:
    if isinstance(output, AssistantMessage):
        return output
    return AssistantMessage(content=[TextBlock(text=str(output))], stop_reason="end_turn")


_EVENTS: Final = StreamFormat(_note_event, _join, _split)


# Tools


async def _screen(session: _Session, screen: Any, agent: Any, use: Any, *more: Any) -> Any:
    """Report the calls that Mantis turns down before they reach a tool."""
    screened, result = await screen(agent, use, *more)
    with session.contain:
        failure: Failure = None
        if result is not None:
            text = str(result.content)
            by = next((by for start, by in _REFUSALS.items() if text.startswith(start)), None)
            failure = Reject(text, by) if by else InvalidArguments(text)
        elif agent.tools.resolve(use.name) is None:
            failure = UnknownTool(use.name)
        if failure is not None:
            call = ToolCall(screened.name, screened.input, use.id)
            phases.report(session.adopt(call), failure)
    return screened, result


async def _ask_a_person(session: _Session, ask: Any, *args: Any) -> Any:
    call = session.asking
    with (call if call and call.outcome is None else session.run).waiting():
        return await ask(*args)


async def _tool_call(
    session: _Session, invoke: Any, executor: Any, index: int, tool: Any, use: Any
) -> None:
    call = ToolCall(tool.name, use.input, use.id)
    call.instance, call.function = tool, tool.fn

    async def execute(args: dict[str, Any]) -> Any:
        results: list[Any] = call.state.setdefault(_RESULTS, [])
        try:
            await invoke(executor, index, tool, ToolUseBlock(id=use.id, name=use.name, input=args))
        finally:
            del call.state[_RESULTS]
        return results[0]

    def read(result: Any) -> tuple[Any, Failure]:
        return result.content, InvalidArguments(result.content) if result.is_error else None

    def write(output: Any, failed: bool) -> Any:
        content = _as_block_content(output) or _stringify(output)
        return ToolResultBlock(tool_use_id=use.id, content=content, is_error=failed)

    executor._record_result(index, await session.use_tool(call, execute, read, write))


def _hold_result(session: _Session, record: Any, executor: Any, index: int, result: Any) -> None:
    """Mantis keeps a call's first result, so hooks must have their say before it is recorded."""
    call = internal.current()
    if call is None or _RESULTS not in call.state:
        record(executor, index, result)
    else:
        call.state[_RESULTS].append(result)
        note_raised(sys.exception())  # A failure is recorded while its exception is being handled.


outcomes.register_control_flow(BudgetExceededError, outcomes.STOPPED)

ADAPTER: Final = MantisAdapter(MANTIS, _Session)
