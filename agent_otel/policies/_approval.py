"""A person approves a plan or a tool call."""

from __future__ import annotations

import inspect
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from typing import Any, Final

from ..core import internal
from ..core.internal import (
    Hooks,
    Operation,
    Plan,
    Reject,
    SyncAsyncHook,
    Target,
    ToolCall,
    check_arity,
    is_async,
    match,
    sync,
)
from . import _waiting
from ._shared import APPROVAL_PRIORITY, check_amount, in_thread, policy, selecting
from ._terminal import ask_terminal

_NO_ANSWER: Final = object()


@policy
def approval(
    selector: Target,
    *,
    ask: Callable[[Any], Any] | None = None,
    timeout: float | None = 300,
    name: str = "approval",
) -> Hooks:
    """Ask before each selected tool call runs, and once each selected plan is made.

    `ask(operation)` may be sync or async, and approves by returning True, "y" or "yes". The
    default asks on the terminal. No answer within `timeout` seconds of being asked means no.
    """
    if timeout is not None:
        check_amount("timeout", timeout)
    if ask is not None:
        check_arity(ask, "ask=", ("operation",))
    selected = selecting(selector, ToolCall)
    gate = _Gate(ask, timeout, name)
    guard = SyncAsyncHook(gate.blocking, gate.awaiting, judges_rewrites=True)
    hooks = Hooks()
    for register, kinds in ((hooks.after, match(Plan)), (hooks.before, ~match(Plan))):
        register(kinds, selected, priority=APPROVAL_PRIORITY, on_error="reject", name=name)(guard)
    return hooks


class _Queue:
    """First come, first served, across threads and event loops."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._turns: deque[Future[None]] = deque()

    @contextmanager
    def place(self) -> Iterator[Future[None]]:
        """Join the queue. The future is done when it is this caller's turn."""
        mine: Future[None] = Future()
        mine.set_running_or_notify_cancel()  # So that a cancelled waiter cannot cancel it.
        with self._lock:
            self._turns.append(mine)
            self._call_next()
        try:
            yield mine
        finally:
            with self._lock:
                self._turns.remove(mine)
                self._call_next()

    def _call_next(self) -> None:
        if self._turns and not self._turns[0].done():
            self._turns[0].set_result(None)


_terminal_queue: Final = _Queue()


class _Gate:
    def __init__(self, ask: Callable[[Any], Any] | None, timeout: float | None, name: str) -> None:
        self._ask, self._timeout, self._name = ask, timeout, name
        self._queue = _terminal_queue if ask is None else _Queue()

    def blocking(self, op: Operation) -> None:
        if self._ask is not None and is_async(self._ask):
            sync.complete(self._name, lambda: self.awaiting(op))
            return
        with self._question(op) as (turn, withdrawn):
            # Sync code on an event loop may be blocking the very request that it waits for.
            if _waiting.is_on_event_loop() and not turn.done():
                raise Reject("another approval is open, and sync code cannot wait for it here")
            turn.result()
            internal.raise_if_stopped(op)
            asked = time.monotonic()
            reply = self._start_asking(op, withdrawn)
            answer = reply.result() if wait([reply], self._timeout).done else _NO_ANSWER
            if inspect.isawaitable(answer):
                answer = sync.complete(self._name, lambda: self._in_time(answer, asked))
        self._judge(op, answer)

    async def awaiting(self, op: Operation) -> None:
        with self._question(op) as (turn, withdrawn):
            await _waiting.result_of(turn)
            internal.raise_if_stopped(op)
            asked = time.monotonic()
            if self._ask is not None and is_async(self._ask):
                answer = self._ask(op)
            else:
                answer = _waiting.result_of(self._start_asking(op, withdrawn))
            answer = await self._in_time(answer, asked)
        self._judge(op, answer)

    @contextmanager
    def _question(self, op: Operation) -> Iterator[tuple[Future[None], threading.Event]]:
        withdrawn = threading.Event()
        with op.waiting(), self._queue.place() as turn:
            try:
                yield turn, withdrawn
            finally:
                withdrawn.set()

    def _start_asking(self, op: Operation, withdrawn: threading.Event) -> Future[Any]:
        ask = self._ask
        return in_thread(lambda: ask_terminal(op, withdrawn) if ask is None else ask(op))

    async def _in_time(self, answer: Any, asked: float) -> Any:
        left = None if self._timeout is None else self._timeout - (time.monotonic() - asked)
        try:
            async with _waiting.timeout(left):
                while inspect.isawaitable(answer):
                    answer = await answer
        except TimeoutError:
            return _NO_ANSWER
        return answer

    def _judge(self, op: Operation, answer: Any) -> None:
        if answer is _NO_ANSWER:
            raise Reject("nobody answered the request for approval in time")
        # Not truthiness: the string "no" is true.
        if answer is not True and not (
            isinstance(answer, str) and answer.strip().lower() in ("y", "yes")
        ):
            raise Reject("the person asked did not approve")
        op.attributes["agent_otel.approved_by"] = self._name
