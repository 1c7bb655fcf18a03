"""Calls `before`, `around` and `after` hooks, for sync and async callers alike."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from inspect import isawaitable
from typing import Any, TypeAlias

from .. import context, diagnostics, outcomes
from ..errors import HookError, Reject, Signal, Stop
from ..hooks.hook import Hook, SyncAsyncHook
from . import sync
from .edits import EditBuffer
from .hooked_node import HookedNode

Body: TypeAlias = Callable[[Any], Any]


async def run_guards(
    guards: tuple[Hook, ...], op: HookedNode, fields: tuple[str, ...], wait: bool
) -> None:
    """Run `before` or `after` hooks in turn, until one refuses."""
    for hook in guards:
        edits, frame = None, context.enter_hooks((hook, *op._caused_by))
        try:
            if hook.test is not None and not hook.test(op):
                continue
            edits, output = EditBuffer(op, fields), op.output
            verdict = (hook.awaiting if wait else hook.fn)(op)
            if verdict is not None and isawaitable(verdict):
                verdict = await verdict if wait else _complete(hook, verdict)
            _raise_if_refused(hook, op, verdict)
            if op.output is not output and hook.rule.phase == "before":
                op.output = output
                raise HookError(
                    f"the before hook {hook.name!r} cannot set the output; "
                    "return it from an around hook"
                )
            edits.commit(hook.name)
        except Exception as error:
            if edits is not None:
                edits.rollback()
            _handle(hook, op, error)
        finally:
            context.leave(frame)


def refuse_wrappers(op: HookedNode) -> None:
    """`around` hooks need a body to call, which `with` blocks and callbacks do not hand over."""
    for hook in op._chain.around:
        try:
            if hook.test is None or hook.test(op):
                reason = op._limits.get("around") or (
                    "it was opened by `with` or `start()`; use a decorator, `call` or `acall`"
                )
                kind = type(op).__name__
                raise HookError(f"the around hook {hook.name!r} cannot wrap this {kind}: {reason}")
        except Exception as error:
            _handle(hook, op, error)


def warn_of_missed(op: HookedNode, reason: str) -> None:
    """Warn of each guard that missed `op`. The body has run, so it is too late to fail closed."""
    for hook in (*op._chain.before, *op._chain.around, *op._chain.after):
        try:
            if hook.test is None or hook.test(op):
                missed = f"the {hook.rule.phase} hook {hook.name!r} did not judge {op.name!r}"
                diagnostics.warn_once((hook.name, reason), f"agent-otel: {missed}: {reason}")
        except Exception as error:
            diagnostics.report_crash(hook.name, error, op)


async def run_body(op: HookedNode, body: Body, wait: bool, depth: int = 0) -> Any:
    """Run the body inside the `around` hooks from `depth` on. Its result becomes the output."""
    if depth < len(op._chain.around):
        await _Wrapper(op, body, wait, depth).run()
        return op.output
    if op._rewritten:
        judges = (
            h for h in op._chain.before if isinstance(h.fn, SyncAsyncHook) and h.fn.judges_rewrites
        )
        await run_guards(tuple(judges), op, op._inputs, wait)
        op._rewritten = False
    op._begin_attempt()
    try:
        result = body(op)
    except StopIteration as error:
        if wait:
            raise
        raise sync.CarriedStopIteration(error) from None
    if wait and isawaitable(result):
        result = await result
    op._take_result(result)
    return result


class _Wrapper:
    """One call of one `around` hook. It keeps the hook's exceptions apart from the body's."""

    def __init__(self, op: HookedNode, body: Body, wait: bool, depth: int) -> None:
        self._op, self._body, self._wait, self._depth = op, body, wait, depth
        self._hook = op._chain.around[depth]
        self._edits: EditBuffer | None = None
        self._proceeded = self._cut_short = False
        self._under_way = 0
        self._raised: list[BaseException] = []
        self._last_failure: BaseException | None = None
        self._recorded = op.error

    async def run(self) -> None:
        op, hook = self._op, self._hook
        frame = context.enter_hooks((hook, *op._caused_by))
        try:
            if hook.test is None or hook.test(op):
                self._edits = EditBuffer(op, op._inputs)
                result = await self._call_hook()
                self._edits.rollback()
                if isinstance(result, Signal):
                    raise result
                if result is not None and result is not op.output:
                    # A fallback: what the body reported about itself no longer holds.
                    op.output = result
                    if op.outcome == outcomes.ERROR:
                        op.outcome = op.error = None
                self._raise_if_rejected()
                if self._last_failure is None or op.output is not None:
                    return
        except Exception as error:
            if self._edits is not None:
                self._edits.rollback()
            if (failure := self._from_body(error)) is None:
                _handle(hook, op, error)
                if self._cut_short and op.output is None:
                    raise  # As by a time limit: there is no result to go on with.
            else:
                self._last_failure = failure
        finally:
            context.leave(frame)
        if self._last_failure is not None:
            raise self._last_failure
        if not self._proceeded:
            await run_body(op, self._body, self._wait, self._depth + 1)

    def _raise_if_rejected(self) -> None:
        """The hook has called `op.reject()`. What the body recorded is not the hook's to raise."""
        error = self._op.error
        if isinstance(error, Reject) and error is not self._recorded:
            raise error

    def _from_body(self, error: BaseException) -> BaseException | None:
        for raised in self._raised:
            if error is raised or error is getattr(raised, "original", None):
                return raised
        if isinstance(error, BaseExceptionGroup) and all(map(self._from_body, error.exceptions)):
            return error
        return None

    async def _call_hook(self) -> Any:
        op, hook = self._op, self._hook
        if self._wait:
            if not hook.is_async and hook.awaiting is hook.fn:
                raise HookError(
                    f"the sync around hook {hook.name!r} cannot wrap an async body; "
                    "make it `async def` and `await proceed()`"
                )
            return await hook.awaiting(op, self._proceed)
        if hook.is_async:
            return sync.complete(hook.name, lambda go: hook.fn(op, go), self._proceed_carrying)
        try:
            return hook.fn(op, lambda: sync.run_sync(self._proceed()))
        except StopIteration as error:
            raise self._from_body(error) or error from None

    def _proceed_carrying(self) -> Any:
        try:
            return sync.run_sync(self._proceed())
        except StopIteration:  # An async hook cannot be handed one.
            raise self._raised[-1] from None

    async def _proceed(self) -> Any:
        assert self._edits is not None
        self._raise_if_rejected()
        self._op._rewritten |= self._edits.commit(self._hook.name)
        self._under_way += 1
        self._proceeded, self._cut_short, self._last_failure = True, False, None
        frame = context.enter_hooks(self._op._caused_by)  # The body is not the hook's own code.
        try:
            return await run_body(self._op, self._body, self._wait, self._depth + 1)
        except BaseException as error:
            self._raised.append(error)
            self._cut_short = not isinstance(error, Exception)
            if isinstance(error, Exception):
                self._last_failure, self._op.output = error, None
            if isinstance(error, Stop):
                outcomes.claim(error, self._op)  # Now, so that the hook cannot retry past it.
            raise
        finally:
            context.leave(frame)
            self._under_way -= 1
            if self._under_way:
                self._op._set_attempt_aside()
            self._recorded = self._op.error
            self._edits.renew()


def _complete(hook: Hook, verdict: Awaitable[Any]) -> Any:
    try:
        return sync.complete(hook.name, lambda: verdict)
    finally:
        sync.discard(verdict)


def _raise_if_refused(hook: Hook, op: HookedNode, verdict: Any) -> None:
    if isinstance(verdict, type) and issubclass(verdict, BaseException):
        verdict = verdict() if issubclass(verdict, Reject | Stop) else Reject(verdict.__name__)
    if isinstance(verdict, Signal):
        raise verdict
    if isinstance(verdict, BaseException):
        raise Reject(str(verdict) or type(verdict).__name__) from verdict
    # By name, for NumPy's booleans: a classifier's score compared with a threshold gives one.
    if type(verdict).__name__ in ("bool", "bool_") and not verdict:
        raise Reject(f"refused by {hook.name}")
    if op.outcome == outcomes.REJECTED or (op.outcome and hook.rule.phase == "before"):
        raise op.error if isinstance(op.error, Reject) else Reject(str(op.error))


def _handle(hook: Hook, op: HookedNode, error: Exception) -> None:
    """Pass on a hook's decision, or deal with its crash as its `on_error` says."""
    mode = hook.rule.on_error
    if op.outcome == outcomes.REJECTED and isinstance(op.error, Reject):
        op.outcome, error = None, op.error
    no_veto = op._limits.get(hook.rule.phase)
    if isinstance(error, Signal):
        limit = op._limits.get("stop") if isinstance(error, Stop) else no_veto
        if limit is None:
            raise _decided(error, hook, op)
        verb = "stop" if isinstance(error, Stop) else "reject"
        error = HookError(f"the hook {hook.name!r} cannot {verb} this operation: {limit}")
        op.error = None
    elif outcomes.control_flow(error) is not None:
        raise error

    if mode != "ignore":
        diagnostics.report_crash(hook.name, error, op)
    if mode == "reject" and no_veto is None:
        reason = str(error) if isinstance(error, HookError) else type(error).__name__
        raise _decided(Reject(f"the hook {hook.name!r} failed: {reason}"), hook, op) from error
    if mode in ("raise", "reject"):
        raise error


def is_from_hook(error: BaseException) -> bool:
    """Whether `error` is a decision or a guard's crash, rather than a mistake of an adapter's."""
    from traceback import walk_tb  # Slow to import, and needed only once something has failed.

    return isinstance(error, Signal | HookError) or any(
        frame.f_code is _handle.__code__ for frame, _ in walk_tb(error.__traceback__)
    )


def _decided(signal: Signal, hook: Hook, op: HookedNode) -> Signal:
    signal.by = signal.by or hook.name
    signal._owner, signal._is_owned_in_another_process = None, False
    outcomes.claim(signal, op)
    return signal
