"""The path of a request that a provider's SDK makes. However many layers see it, it counts once."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from copy import deepcopy
from inspect import isawaitable
from typing import Any, Final, NamedTuple

from ..core import internal
from ..core.internal import (
    EmbeddingCall,
    Hook,
    ModelCall,
    Operation,
    ProviderCall,
    context,
    interceptors,
    phases,
    repeats,
    sync,
)
from . import other_clients
from .active_run import inside
from .attachment import Attachment
from .calls import Send
from .hosted import refuse_hosted
from .recorders import UsageRecorder, is_serving_remote_call, owner_of, sending_call, usage_recorder
from .responses import OwnResponse, Response, ResponseFormat

RETRY: Final = "agent_otel.retry"
UNPRICED_REQUEST: Final = "agent_otel.unpriced_request"

# Set-ups that wait until a process turns out to call a model. Each must be safe to repeat.
before_first_request: Final[list[Callable[[], None]]] = []

_is_in_unpriced: Final = ContextVar("agent_otel.unpriced_request", default=False)


class Request(NamedTuple):
    """One call of an SDK's method. `op` opens only if no other layer reports the request."""

    op: ProviderCall
    send: Send  # Calls the SDK with `op`'s inputs, which hooks may have rewritten.
    form: ResponseFormat[Any] = ResponseFormat()
    origin: str | None = None  # The provider's scheme and host, on which prices may depend.


class Followed(NamedTuple):
    """One call of an SDK's method that opens no operation, such as a poll for an earlier answer."""

    send: Callable[[], Any]
    follow: Callable[[Any], object]  # Gets the result, if the SDK does not raise.


async def perform(attachment: Attachment, request: Request | Followed, wait: bool) -> Any:
    """With `wait` false this never suspends, so that `run_sync` can finish it."""
    if isinstance(request, Followed):
        result = await request.send() if wait else request.send()
        with attachment.adapter.framework.contain:
            request.follow(result)
        return result
    if before_first_request:
        for set_up in tuple(before_first_request):
            set_up()
        before_first_request.clear()
    owner = owner_of(request.op)
    if owner is not None and not _has_unasked_hooks(attachment, owner):
        return await _join(attachment, owner, request, wait)
    is_remote = owner is None and is_serving_remote_call()
    if is_remote and not _clients_own_hooks(attachment):
        return await _sent(request.send, request.op, wait)
    return await _OwnCall(attachment, request, wait).run(owner, is_remote)


def polled_response(origin: str | None) -> Response | None:
    """For an answer that is fetched within a call whose requests we read. It is that call's."""
    call, recorder = sending_call(), usage_recorder(origin)
    return None if call is None or recorder is None else Response(call, recorder)


def note_retry(reason: object) -> None:
    """The SDK is about to send again. `reason` is an HTTP status or an exception's class name."""
    if (call := sending_call()) is not None and not internal.end_ns(call):
        call.attributes["agent_otel.retries"] = call.attributes.get("agent_otel.retries", 0) + 1
        internal.emit_in(call, RETRY, {"error.type": str(reason)})


def note_unpriced(provider: str | None, model: object) -> None:
    """For a billed request that we cannot read, such as one for an image. It counts as missing."""
    if sending_call() is None and not (is_serving_remote_call() or _is_in_unpriced.get()):
        details = {"gen_ai.provider.name": provider, "gen_ai.request.model": model}
        known = {key: value for key, value in details.items() if isinstance(value, str)}
        internal.emit_in(internal.current(), UNPRICED_REQUEST, known)


@contextmanager
def unpriced_request(provider: str | None, model: object) -> Iterator[None]:
    """As `note_unpriced`, around a request that may pass other clients, or fail unbilled."""
    outer = _is_in_unpriced.get()
    _is_in_unpriced.set(True)
    try:
        yield
    finally:
        _is_in_unpriced.set(outer)  # Not by token: a task that is freed unwinds in another context.
    note_unpriced(provider, model)


def _has_unasked_hooks(attachment: Attachment, owner: ProviderCall) -> bool:
    """Hooks that were given to the client alone would miss a request that joins."""
    if internal.is_empty(attachment.hooks):
        return False
    asked = {hook.identity for phase in internal.chain_of(owner) for hook in phase}
    asked |= {hook.identity for hook in internal.caused_by(owner)}
    return any(
        hook.identity not in asked and internal.admits(hook.rule.selector, type(owner))
        for hook in internal.all_hooks(attachment.hooks)
        if hook.rule.phase != "on_event"
    )


def _clients_own_hooks(attachment: Attachment) -> set[object]:
    """The identities of the hooks that only `instrument(client)` was given."""
    shared = internal.all_hooks(attachment.adapter.everywhere.hooks)
    own = {hook.identity for hook in internal.all_hooks(attachment.hooks)}
    return own - {hook.identity for hook in shared}


async def _join(attachment: Attachment, owner: ProviderCall, request: Request, wait: bool) -> Any:
    op, send, form, origin = request
    with attachment.adapter.framework.contain:
        if internal.joined_responses(owner) is None:
            internal.set_joined_responses(owner, ())
        _pass_details(op, owner)
        if form.is_gateway:
            other_clients.watch(attachment.adapter)
    response = Response(owner, UsageRecorder(owner, origin, form.is_gateway, is_new=True))
    with nullcontext() if sending_call() is owner else inside(owner):
        try:
            result = await _sent(send, op, wait)
        except Exception:
            with attachment.adapter.framework.contain:
                form.follow_error(response)
            raise
        with attachment.adapter.framework.contain:
            result = form.follow(result, response)
    return result


def _pass_details(op: ProviderCall, owner: ProviderCall) -> None:
    own: Mapping[str, Any] = owner.attributes
    owner.attributes.update(
        (key, value)
        for key, value in op.attributes.items()
        if key not in own and key != "gen_ai.operation.name"
    )
    if isinstance(owner, EmbeddingCall):  # An app's own embedder may not say what it calls.
        owner.name, owner.provider = owner.name or op.name, owner.provider or op.provider
    if isinstance(op, ModelCall) and isinstance(owner, ModelCall):
        internal.set_prompt_parts(owner, internal.instructions_of(op), internal.tools_of(op))


async def _sent(send: Send, op: Operation, wait: bool) -> Any:
    try:
        result = send(op)
    except StopIteration as error:
        raise (error if wait else sync.CarriedStopIteration(error)) from None
    return await result if wait and isawaitable(result) else result


class _OwnCall:
    def __init__(self, attachment: Attachment, request: Request, wait: bool) -> None:
        self._attachment, self._request, self._wait = attachment, request, wait
        self._contain = attachment.adapter.framework.contain
        # For each attempt: the output that hooks got, the SDK's result and its response.
        self._attempts: list[tuple[Any, Any, OwnResponse]] = []
        self._unedited: dict[int, Any] = {}  # By the id of an output that the format has built.

    async def run(self, outer: ProviderCall | None, is_remote: bool) -> Any:
        op, wait = self._request.op, self._wait
        self._open(outer)
        if is_remote:
            self._keep_to_clients_hooks()
        await phases.begin(op, wait, has_body=True)
        frame = context.enter(op)
        try:
            try:
                if outer is None and isinstance(op, ModelCall):
                    refuse_hosted(internal.tools_of(op))
                await interceptors.run_body(op, self._body if wait else self._body_sync, wait)
            finally:
                context.leave(frame)
        except BaseException as error:
            await phases.close(op, wait, error)
            raise
        output, attempts, self._attempts = op.output, self._attempts, []
        given, result, response = next(
            (each for each in attempts if each[0] is output),
            attempts[-1] if attempts else (None, None, None),
        )
        if response is not None and response.is_open:
            result = result if output is given else await self._written(result)
            response.hold_call()
            return result
        if response is None or output is not given:
            given, result = output, await self._written(result)
        await phases.succeed(op, wait)
        if op.output is given and not self._is_edited(given):
            return result
        return self._request.form.write(op, op.output, result)

    def _is_edited(self, output: Any) -> bool:
        return id(output) in self._unedited and self._unedited[id(output)] != output

    def _open(self, outer: ProviderCall | None) -> None:
        op, attachment = self._request.op, self._attachment
        internal.mark_as_from_client(op)
        if self._request.form.is_gateway:
            other_clients.record_responses(op, attachment.adapter)
        internal.open_operation(op)
        attachment.prepare_in_run(op)
        if not internal.is_empty(attachment.hooks):
            internal.add_hooks(op, attachment.hooks)
        if outer is not None:
            internal.leave_tokens_to_children(outer)
            asked = internal.chain_of(outer)
            guards: tuple[Hook, ...] = (*asked.before, *asked.around, *asked.after)
            internal.set_chain(op, internal.chain_of(op).without(guards))

    def _keep_to_clients_hooks(self) -> None:
        """All other hooks, and so telemetry, see this call where it is reported."""
        op, own = self._request.op, _clients_own_hooks(self._attachment)
        chain = internal.chain_of(op)
        others = [hook for phase in chain for hook in phase if hook.identity not in own]
        internal.set_chain(op, chain.without(others))
        internal.at_end(op, repeats.forget)

    async def _written(self, result: Any) -> Any:
        """The SDK's kind of result, for an output that an `around` hook has supplied."""
        op = self._request.op
        try:
            return self._request.form.write(op, op.output, result)
        except Exception as error:
            await phases.close(op, self._wait, error)
            raise

    def _body_sync(self, op: ProviderCall) -> Any:
        response = self._new_response(op)
        try:
            result = self._request.send(op)
        except Exception:
            self._take_error(response)
            raise
        return self._take(result, response)

    async def _body(self, op: ProviderCall) -> Any:
        response = self._new_response(op)
        try:
            result = await _sent(self._request.send, op, True)
        except Exception:
            self._take_error(response)
            raise
        return self._take(result, response)

    def _take_error(self, response: OwnResponse) -> None:
        with self._contain:
            self._request.form.follow_error(response)

    def _new_response(self, op: ProviderCall) -> OwnResponse:
        return OwnResponse(op, UsageRecorder(op, self._request.origin))

    def _take(self, result: Any, response: OwnResponse) -> Any:
        op, _, form, _ = self._request
        output = result
        with self._contain:
            output = result = form.follow(result, response)
            if not response.is_open:
                output, hooks = form.read(op, result).output, internal.chain_of(op)
                if form.builds_output and (hooks.after or hooks.around):
                    self._unedited[id(output)] = deepcopy(output)
        self._attempts.append((output, result, response))
        return output
