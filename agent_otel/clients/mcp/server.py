"""A server's tool calls.

Each has a run of its own, which no hook sees and which has no span. The run bears the server's
name, so that is the agent of the call's metrics, and it is what budgets and `Stop` apply to.
"""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import partial
from typing import Any, Final

from mcp import types
from opentelemetry import context as otel_context

from ...core import internal
from ...core.internal import Chain, context, phases
from ...kit import (
    Attachment,
    ClientAdapter,
    Feature,
    Route,
    Run,
    Seam,
    ToolCall,
    UnknownTool,
    entered,
    field,
    joined,
    note_exception,
)
from ...kit.adapter import adapter_for
from ...kit.progress import RunProgress
from .. import MCP
from . import calls, in_flight, servers, trace_meta
from .in_flight import Sending
from .results import Results

_SERVER: Final = "mcp.server.lowlevel:Server"
_COVERS: Final = "_agent_otel_covers"  # Marks our wrapper of a handler.


class _ServedRun(RunProgress):
    defers_tool_errors = True  # The caller gets an error result for a `Stop`, too.


class Serving:
    def __init__(self, adapter: ClientAdapter) -> None:
        self._adapter, self._contain = adapter, adapter.framework.contain

    def features(self) -> list[Feature]:
        run = Seam(f"{_SERVER}.run", self._running)
        v1 = Seam(f"{_SERVER}.call_tool")
        routes = [
            Route([Seam(f"{_SERVER}.get_request_handler", self._finding_handler)]),
            Route([v1, Seam(f"{_SERVER}._handle_request", self._handling)]),
            Route([v1, Seam(run.path)], loses="servers that were running before instrument()"),
        ]
        errors = [
            Route([Seam("mcp.server.mcpserver:MCPServer.call_tool", _noting_raised)]),
            Route([Seam(f"{_SERVER}._make_error_result", _noting_handled)]),
        ]
        return [
            Feature("a server's tool calls", routes, sees=(Run,)),
            Feature("keeping a server's tasks out of the run that starts it", [Route([run])]),
            Feature("the class of an MCP tool's exception", errors),
        ]

    def attachment_for(self, server: Any) -> Attachment | None:
        """Unlike a client, a server is not watched merely for being inside an operation."""
        adapter = self._adapter
        own = joined([adapter.own_attachment(server), adapter.copied_attachment(server)])
        return own or (adapter.everywhere if adapter.everywhere.active else None)

    def _running(self, original: Any) -> Any:
        async def run(server: Any, /, *args: Any, **kwargs: Any) -> Any:
            self.cover(server)
            if self.attachment_for(server) is None:
                return await original(server, *args, **kwargs)
            # Over HTTP, the first request of a session starts this.
            with _within(context.OUTSIDE_ANY_RUN, otel_context.Context()):
                return await original(server, *args, **kwargs)

        return run

    # mcp 1

    def _handling(self, original: Any) -> Any:
        async def handle_request(server: Any, /, *args: Any, **kwargs: Any) -> Any:
            self.cover(server)
            return await original(server, *args, **kwargs)

        return handle_request

    def cover(self, server: Any) -> None:
        """Wrap the handler in a server's table. The wrapper is idle once we have detached."""
        handlers = vars(server).get("request_handlers", {})
        handler = handlers.get(types.CallToolRequest)
        if handler is None or hasattr(handler, _COVERS):
            return
        # Not a closure, which cloudpickle would take by value, with our globals.
        handle = partial(self._handle, server, servers.owner_of(handler), handler)
        setattr(handle, _COVERS, True)
        handlers[types.CallToolRequest] = handle

    async def _handle(self, server: Any, owner: Any, handler: Any, request: Any) -> Any:
        async def send(params: Any) -> Any:
            result = await handler(request.model_copy(update={"params": params}))
            return field(result, "root") or result

        details = None
        with suppress(LookupError):  # The handler has been called directly.
            details = server.request_context
        result = await self._serve(server, owner, details, request.params, send)
        return types.ServerResult(result) if isinstance(result, types.Result) else result

    def __reduce__(self) -> tuple[Any, ...]:
        """A server that is copied or pickled is served by its own process's adapter."""
        return _serving_here, ()

    # mcp 2

    def _finding_handler(self, original: Any) -> Any:
        def get_request_handler(server: Any, /, method: str) -> Any:
            entry = original(server, method)
            if entry is None or method != calls.CALL_TOOL:
                return entry

            async def handle(details: Any, params: Any) -> Any:
                owner = servers.owner_of(entry.handler)
                return await self._serve(
                    server, owner, details, params, lambda sent: entry.handler(details, sent)
                )

            return dataclasses.replace(entry, handler=handle)

        return get_request_handler

    # Both

    async def _serve(self, server: Any, owner: Any, details: Any, params: Any, send: Any) -> Any:
        attachment, meta = self.attachment_for(server), field(params, "meta")
        call = calls.new_call(field(params, "name"), field(params, "arguments"))
        caller = in_flight.caller_of(call.name, meta, field(details, "request") is not None)
        if attachment is None:
            with _in_context_of(caller, meta) if caller else nullcontext():
                return await send(params)
        asked = call.args

        async def body(call: ToolCall) -> Any:
            is_same = call.args is asked
            return await send(
                params if is_same else params.model_copy(update={"arguments": call.args})
            )

        with self._contain:
            call.function = servers.function_of(owner, call.name)
        # An adapter, such as the Claude Agent SDK's, reports its in-process tools itself.
        if caller is None and (outer := calls.running_as(call)) is not None:
            return await calls.join(attachment, outer, call, body, Results())
        with self._contain:
            call.attributes |= _attributes_of(server, details)
        run = Run(server.name, instance=owner or server, hooks=attachment.hooks)
        with _in_context_of(caller, meta):
            _open(attachment, run, call, caller)
            try:
                return await calls.perform(_ServedRun(attachment, run), call, body, Results())
            finally:
                await phases.close(run, False)


def _serving_here() -> Any:
    adapter: Any = adapter_for(MCP)
    return adapter.serving


def _open(attachment: Attachment, run: Run, call: ToolCall, caller: Sending | None) -> None:
    internal.open_operation(attachment.prepare(run))
    internal.set_chain(run, Chain())
    internal.mark_as_served(call)
    call.parent = run
    internal.open_operation(attachment.prepare(call))
    if caller is None or caller.op is None:
        return
    # In one process, both sides have the same hooks. Only the process's watchers see both.
    theirs = internal.chain_under(caller.op, ToolCall)
    everywhere = {hook.identity for hook in internal.all_hooks(internal.hooks)}
    seen = [hook for hook in (*theirs.on_start, *theirs.on_end) if hook.identity not in everywhere]
    if caller.is_for(call):
        guards = (*theirs.before, *theirs.around, *theirs.after)
        seen += (hook for hook in guards if hook.may_select(caller.call))
    internal.set_chain(call, internal.chain_of(call).without(seen))


def _attributes_of(server: Any, details: Any) -> dict[str, Any]:
    headers = getattr(field(details, "request"), "headers", None)
    version = field(details, "protocol_version") or field(headers, "mcp-protocol-version")
    found = {
        calls.SERVER_NAME: server.name,
        "jsonrpc.request.id": field(details, "request_id"),
        "mcp.protocol.version": version,
        "mcp.session.id": field(headers, "mcp-session-id"),
    }
    return {key: str(value) for key, value in found.items() if value is not None}


def _in_context_of(caller: Sending | None, meta: Any) -> AbstractContextManager[None]:
    """A caller in this process contains the call, with its guards and budget."""
    if caller is not None:
        return nullcontext() if entered() is caller.op else _within(caller.state, None)
    # The span of a run that has opened the connection is no parent for this request.
    ambient = otel_context.Context() if entered() else otel_context.get_current()
    return _within(context.OUTSIDE_ANY_RUN, trace_meta.continued(meta, ambient))


@contextmanager
def _within(state: context.Snapshot, trace: otel_context.Context | None) -> Iterator[None]:
    outside, outer_trace = context.snapshot(), otel_context.get_current()
    context.swap_in(state)
    if trace is not None:
        otel_context.attach(trace)
    try:
        yield
    finally:
        context.swap_in(outside)
        otel_context.attach(outer_trace)


# The SDK turns a tool's exception into text.


def _noting_raised(original: Any) -> Any:
    async def call_tool(*args: Any, **kwargs: Any) -> Any:
        try:
            return await original(*args, **kwargs)
        except Exception as error:
            _note(error)
            raise

    return call_tool


def _noting_handled(original: Any) -> Any:
    def make_error_result(*args: Any, **kwargs: Any) -> Any:
        if (error := sys.exception()) is not None:
            _note(error)
        return original(*args, **kwargs)

    return make_error_result


def _note(error: BaseException) -> None:
    if not (isinstance(call := entered(), ToolCall) and internal.is_served(call)):
        return
    kind = type(error)
    if kind.__name__.endswith("ToolError") and kind.__module__.startswith("mcp."):
        is_unknown = error.args == (f"Unknown tool: {call.name}",)
        error = error.__cause__ or (UnknownTool(*error.args) if is_unknown else error)
    note_exception(call, error)
