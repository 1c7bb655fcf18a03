"""A client's tool calls. Of `Client`, `call_tool` and `send_request`, the outermost reports one."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Any

from mcp import ClientSession
from mcp.types import CallToolResult

from ...core import internal
from ...kit import Attachment, ClientAdapter, Feature, Route, Run, Seam, ToolCall, field, joined
from . import calls, connections, in_flight, trace_meta
from .results import OtherResults, Results


class Client:
    def __init__(self, adapter: ClientAdapter) -> None:
        self._adapter, self._contain = adapter, adapter.framework.contain

    def features(self) -> list[Feature]:
        names = ("name", "arguments")
        call = Seam("mcp:ClientSession.call_tool", self._calling, names)
        # mcp 1 inherits it. A wrapper on the subclass would hide later wrappers on the base.
        base = next((k for k in ClientSession.__mro__ if "send_request" in vars(k)), ClientSession)
        path = f"{base.__module__}:{base.__name__}.send_request"
        send = Seam(path, self._sending, ("request", "result_type"))
        whole = Seam("mcp:Client.call_tool", self._calling, names)
        session = Seam("mcp:Client.session", self._adapter.copying)
        routes = [
            Route([call, send]),
            Route([send], loses="the check of a result's schema as part of its call"),
            Route([call], loses="the trace context in requests"),
        ]
        # `Run` makes their loss an error when attaching, as no run of ours could refuse later.
        return [
            Feature("a session's tool calls", routes, sees=(Run,)),
            Feature("a client's hooks", [Route([session])], sees=(Run,), only_if="mcp:Client"),
            Feature("one call for all its rounds", [Route([whole])], only_if="mcp:Client"),
        ]

    def _attachment_for(self, target: Any) -> Attachment | None:
        adapter = self._adapter
        if (found := adapter.attachment_for(target)) is None:
            return None
        return joined([found, adapter.copied_attachment(target)])

    def _calling(self, original: Any) -> Any:
        async def call_tool(
            target: Any, /, name: Any, arguments: Any = None, *args: Any, **kwargs: Any
        ) -> Any:
            def send(given: Any) -> Any:
                return original(target, name, given, *args, **kwargs)

            attachment = self._attachment_for(_session_of(target))
            if attachment is None or not isinstance(name, str):
                return await send(arguments)
            return await self._call(attachment, target, name, arguments, send, Results())

        return call_tool

    def _sending(self, original: Any) -> Any:
        async def send_request(
            session: Any, /, request: Any, result_type: Any, *args: Any, **kwargs: Any
        ) -> Any:
            attachment = self._attachment_for(session)
            inner = attachment and (field(request, "root") or request)
            if attachment is None or field(inner, "method") != calls.CALL_TOOL:
                return await original(session, request, result_type, *args, **kwargs)
            params = field(inner, "params")

            def send(given: Any) -> Any:
                sent = _rewritten(request, "arguments", given)
                with self._contain:
                    sent = _with_trace(sent)
                return original(session, sent, result_type, *args, **kwargs)

            is_other = isinstance(result_type, type) and result_type is not CallToolResult
            name, arguments = field(params, "name"), field(params, "arguments")
            form = OtherResults() if is_other else Results()
            return await self._call(attachment, session, name, arguments, send, form)

        return send_request

    async def _call(
        self,
        attachment: Attachment,
        target: Any,
        name: str,
        arguments: Any,
        send: Callable[[Any], Awaitable[Any]],
        form: Results,
    ) -> Any:
        call, session = calls.new_call(name, arguments), _session_of(target)
        if (sending := in_flight.here()) and sending.session is session and sending.is_for(call):
            return await send(arguments)
        asked = call.args

        async def body(call: ToolCall) -> Any:
            with in_flight.sending(call, session):
                return await send(arguments if call.args is asked else call.args)

        with self._contain:
            call.attributes |= connections.attributes_of(session, getattr(target, "server", None))
        if (outer := calls.running_as(call)) is not None:
            if not internal.is_served(outer):  # A proxy's span tells of the proxy.
                outer.attributes |= call.attributes
            return await calls.join(attachment, outer, call, body, form)
        internal.open_operation(call)
        attachment.prepare_in_run(call)
        if not internal.is_empty(attachment.hooks):
            internal.add_hooks(call, attachment.hooks)
        return await calls.perform(calls.no_run(attachment), call, body, form)


def _session_of(target: Any) -> Any:
    """A `Client` passes its attachment on to its session, as that is read."""
    return target if isinstance(target, ClientSession) else getattr(target, "session", target)


def _rewritten(request: Any, name: str, value: Any) -> Any:
    """A copy with one parameter replaced. mcp 1 keeps the request inside another model."""
    if (inner := field(request, "root")) is not None:
        return request.model_copy(update={"root": _rewritten(inner, name, value)})
    if field(request.params, name) is value:
        return request
    if isinstance(request.params, dict):
        return request.model_copy(update={"params": {**request.params, name: value}})
    return request.model_copy(update={"params": request.params.model_copy(update={name: value})})


def _with_trace(request: Any) -> Any:
    params = (field(request, "root") or request).params
    name = "_meta" if isinstance(params, dict) else "meta"
    meta = field(params, name)
    if not (entries := trace_meta.missing_from(meta)):
        return request
    if (model := getattr(params, "Meta", None)) is not None:  # mcp 1
        return _rewritten(request, name, (meta or model()).model_copy(update=entries))
    return _rewritten(request, name, {**(meta or {}), **entries})
