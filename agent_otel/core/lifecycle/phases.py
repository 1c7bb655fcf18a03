"""The phases of every operation: `on_start`, `before`, `around` the body, `after`, `on_end`."""

from __future__ import annotations

from collections.abc import Coroutine
from contextlib import suppress
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import Any, Final

from .. import context, diagnostics, outcomes, registry
from ..errors import HookError
from . import interceptors, sync
from .hooked_node import HookedNode
from .watchers import notify

# Results that mean the work is still to be done. Compare with `type()`: `isinstance` would
# evaluate a lazy proxy.
LAZY_RESULTS: Final = (GeneratorType, AsyncGeneratorType, CoroutineType)


async def begin(op: HookedNode, wait: bool, has_body: bool = False) -> None:
    """Run `on_start` and `before` hooks. If this raises, the operation has ended."""
    chain = op._chain
    try:
        if chain.on_start:
            known = op.outcome
            await notify(chain.on_start, op, wait)
            if op.outcome is not known and not op._end_ns:
                op.outcome, op.error = known, None
                mistake = HookError("an on_start hook cannot set an outcome; use a before hook")
                diagnostics.report_crash("on_start", mistake, op)
        op._raise_if_stopped()
        if chain.before or chain.around:
            frame = context.enter(op)
            try:
                await interceptors.run_guards(chain.before, op, op._inputs, wait)
                if not has_body:
                    interceptors.refuse_wrappers(op)
            finally:
                context.leave(frame)
        if not has_body:
            op._begin_attempt()
    except BaseException as error:
        await close(op, wait, error)
        raise


async def perform(op: HookedNode, body: interceptors.Body, wait: bool) -> Any:
    """Run an opened operation with its body. A lazy result leaves it open."""
    await begin(op, wait, has_body=True)
    frame = context.enter(op)
    try:
        try:
            result = await interceptors.run_body(op, body, wait)
        finally:
            context.leave(frame)
    except BaseException as error:
        carried = isinstance(error, sync.CarriedStopIteration)
        await close(op, wait, error.original if carried else error)  # type: ignore[attr-defined]
        raise
    return await returned(op, result, wait)


class Attempt:
    """With `begin` and `returned`, what `perform` does when there is no `around` hook.

    The caller runs the body in its own frame, so that agents can nest deeply.
    """

    __slots__ = ("_frame", "_op")

    def __init__(self, op: HookedNode) -> None:
        self._op = op

    def __enter__(self) -> None:
        self._op._begin_attempt()
        self._frame = context.enter(self._op)

    def __exit__(self, *exception: object) -> None:
        context.leave(self._frame)


async def returned(op: HookedNode, result: Any, wait: bool) -> Any:
    if type(result) in LAZY_RESULTS:
        return result
    await succeed(op, wait)
    return op.output


async def succeed(op: HookedNode, wait: bool, at_ns: int = 0) -> None:
    """Run `after` hooks on the body's result, and end. A hook's refusal is raised."""
    if op.outcome is None:
        op._check_output()
    if op._chain.after and op.outcome is None:
        frame = context.enter(op)
        try:
            try:
                await interceptors.run_guards(op._chain.after, op, op._inputs + op._outputs, wait)
            finally:
                context.leave(frame)
        except BaseException as error:
            await close(op, wait, error, at_ns=at_ns)
            raise
    await close(op, wait, at_ns=at_ns)


def end_without_hooks(op: HookedNode) -> None:
    """The fast path of `succeed`, for an operation with no hooks and no children."""
    if op.outcome is None:
        op._check_output()
    if registry.open_operations.pop(op, False):
        op._conclude(None, None, 0)


def finish(
    op: HookedNode,
    wait: bool,
    error: BaseException | str | None,
    outcome: str | None = None,
    at_ns: int = 0,
) -> Coroutine[Any, Any, None]:
    if error is None and outcome in (None, outcomes.OK):
        return succeed(op, wait, at_ns)
    return close(op, wait, error, outcome, at_ns)


async def close(
    op: HookedNode,
    wait: bool,
    error: BaseException | str | None = None,
    outcome: str | None = None,
    at_ns: int = 0,
) -> None:
    """End an operation, once, with the children that callbacks left open."""
    if not registry.open_operations.pop(op, False):
        return
    op._conclude(error, outcome, at_ns)
    # A coroutine that is being closed must not suspend again.
    wait = wait and not isinstance(error, GeneratorExit)
    if op._children:
        passes_on = op.outcome in (outcomes.CANCELLED, outcomes.PAUSED)
        inherited = op.outcome if passes_on else outcomes.ABANDONED
        for child in reversed(list(op._children)):
            # Nothing here can be cancelled, so the parent's `on_end` hooks are sure to run.
            await close(child, False, None, inherited, op._end_ns)
    if op._chain.on_end:
        await notify(op._chain.on_end, op, wait)


def report(
    op: HookedNode,
    error: BaseException | str | None,
    outcome: str | None = None,
    began_ns: int = 0,
    ended_ns: int = 0,
) -> None:
    """Run only watchers, for a call that the framework refused by itself."""
    op._open(began_ns)
    sync.run_sync(notify(op._chain.on_start, op, False))
    sync.run_sync(close(op, False, error, outcome, ended_ns))


def report_unguarded(op: HookedNode, reason: str, began_ns: int) -> None:
    """Run only watchers, for a call that has already run, and warn of the guards that missed it."""
    op._open(began_ns)
    op._executed = True
    op._count()
    sync.run_sync(notify(op._chain.on_start, op, False))
    interceptors.warn_of_missed(op, reason)
    sync.run_sync(close(op, False))


def leave_unattended(op: HookedNode) -> None:
    """Note that only a callback will end `op`, and bound how many wait for one."""
    op._unattended = registry.unattended[op] = True
    if op.parent is not None:
        if op.parent._children is None:
            op.parent._children = {}
        op.parent._children[op] = True
    if len(registry.unattended) > registry.MAX_UNATTENDED:
        with suppress(KeyError):
            oldest, _ = registry.unattended.popitem(last=False)
            diagnostics.report_limit(
                "open_operations",
                f"over {registry.MAX_UNATTENDED} operations are waiting for their end; "
                "closing the oldest as abandoned",
                oldest,
            )
            sync.run_sync(close(oldest, False, None, outcomes.ABANDONED))


def close_all(outcome: str, error: BaseException | None = None) -> None:
    """End whatever is open, children first. For a process that is exiting."""
    for op in reversed(list(registry.open_operations)):
        sync.run_sync(close(op, False, error, outcome))
