"""Our SIGTERM handler, and every other change that we make to the process's signal handling."""

from __future__ import annotations

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from types import FrameType
from typing import Any, Protocol

from agent_otel.core.internal import greenlets, native
from agent_otel.telemetry.process.wakeup import Wakeup

# Under gevent, the process is killed this long after the exit timeout, even if delivery is stuck.
_SPARE_SECONDS = 0.5


class Listener(Protocol):
    exit_timeout: float

    def on_terminate(self) -> None:
        """The process is about to be killed."""

    def on_stop_request(self, yielding: bool = True) -> None:
        """The process may exit at any moment. Unless `yielding`, no other greenlet may run."""


class Sigterm:
    """Installs and removes our SIGTERM handler. Without a listener it changes nothing."""

    def __init__(self) -> None:
        self._listener: Listener | None = None
        self._forking_thread = threading.local()
        self._wakeup = Wakeup(self._is_fatal)
        self._python_native_handler: int | None = None
        self._dying = False
        self._intercepts_default = False
        self._set_handler: Any = None  # the real `signal.signal`, once we have wrapped it

    def set_listener(self, listener: Listener | None) -> None:
        """Passing None restores the handler and wake-up descriptor that a set-up replaced."""
        earlier, self._listener = self._listener, listener
        if earlier and not listener:
            with suppress(ValueError):  # Off the main thread. Our handler stays, and only forwards.
                self._restore_handler()
                self._wakeup.stop()

    def watch(self) -> bool:
        """Installs our handler. Returns False off the main thread, where Python forbids that."""
        previous = signal.getsignal(signal.SIGTERM)
        if not self._listener or isinstance(previous, _Handler) or not self._may_replace(previous):
            return True
        try:
            signal.signal(signal.SIGTERM, _Handler(previous, self))
        except ValueError:
            return False
        self._python_native_handler = _native_handler()
        self._wakeup.listen()
        return True

    @contextmanager
    def deferred(self) -> Iterator[None]:
        """Delays SIGTERM during the block: a closing pool terminates workers that are flushing."""
        handler, held = signal.getsignal(signal.SIGTERM), []
        is_holding = False
        if self._listener and self._may_replace(handler):
            with suppress(ValueError):  # Off the main thread.
                signal.signal(signal.SIGTERM, lambda number, _: held.append(number))
                is_holding = True
        try:
            yield
        finally:
            if is_holding:
                signal.signal(signal.SIGTERM, handler)
            if held:
                signal.raise_signal(signal.SIGTERM)

    def wait_if_dying(self) -> None:
        """Stops the main greenlet from exiting normally while SIGTERM's last flush is running."""
        while self._dying and greenlets.can_yield():
            greenlets.sleep(_SPARE_SECONDS)

    def before_fork(self) -> None:
        # Block SIGTERM during the fork, because Python discards signals that are pending in a new
        # child.
        self._forking_thread.has_blocked = self._listener is not None and (
            signal.SIGTERM not in signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        )

    def after_fork_in_parent(self) -> None:
        if getattr(self._forking_thread, "has_blocked", False):
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])

    def after_fork_in_child(self) -> None:
        # A Python handler cannot run until native code returns. Remove ours until the child has
        # telemetry to deliver, so that terminate() kills it at once, as it would without us.
        self._dying = False
        self._restore_handler()
        self._wakeup.after_fork()
        self.after_fork_in_parent()

    def expect_default_handler(self) -> None:
        """Wraps `signal.signal`, so that restoring the default handler installs ours instead.

        After draining, uvicorn restores the earlier handler and signals itself again, which skips
        exit handlers. If `setup()` ran while uvicorn's handler was installed, the earlier handler
        is the default one, and the process would die without a flush.
        """
        self._intercepts_default = self._listener is not None
        if self._intercepts_default and not self._set_handler:
            self._set_handler, signal.signal = signal.signal, self._intercept_signal

    def _intercept_signal(self, signalnum: int, handler: Any) -> Any:
        if self._intercepts_default and signalnum == signal.SIGTERM and handler is signal.SIG_DFL:
            handler = _Handler(handler, self)
        return self._set_handler(signalnum, handler)

    def _restore_handler(self) -> None:
        self._intercepts_default = False
        handler = signal.getsignal(signal.SIGTERM)
        if isinstance(handler, _Handler) and self._may_replace(handler):
            signal.signal(signal.SIGTERM, handler.previous)

    def _may_replace(self, handler: object) -> bool:
        """False if native code, such as gevent or Java, set the handler: we cannot restore it."""
        if handler is signal.SIG_DFL:
            return _native_handler() is None
        if isinstance(handler, _Handler):
            return _native_handler() == self._python_native_handler
        return callable(handler)

    def _is_fatal(self) -> bool:
        handler = signal.getsignal(signal.SIGTERM)
        is_ours = isinstance(handler, _Handler) and self._may_replace(handler)
        return is_ours and not callable(handler.previous)  # type: ignore[union-attr]

    def die(self) -> None:
        self._intercepts_default = False
        listener = self._listener
        if not listener:
            _kill()
        elif not greenlets.is_patched():
            self._deliver_and_die(listener)
        else:
            # Watchers run in greenlets, so the flush must yield. A timer thread kills the process
            # in case one of the app's greenlets never yields back.
            self._dying = True
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            native.start_thread(partial(_kill_after, listener.exit_timeout + _SPARE_SECONDS))
            _now_or_in_a_greenlet(partial(self._deliver_and_die, listener))

    def _deliver_and_die(self, listener: Listener) -> None:
        try:
            if self._dying:
                listener.on_terminate()
            else:
                with self.deferred():
                    listener.on_terminate()
        finally:
            _kill()

    def deliver_and_call(self, then: Callable[[], object]) -> None:
        # A handler that has interrupted a greenlet must not yield, or other greenlets would see
        # that one's work half done.
        yielding = _must_return_at_once()

        def deliver() -> None:
            try:
                if self._listener:
                    self._listener.on_stop_request(yielding)
            finally:
                then()

        _now_or_in_a_greenlet(deliver)


class _Handler:
    """Flushes telemetry, then does what the previous handler would have done."""

    def __init__(self, previous: Any, sigterm: Sigterm) -> None:
        self.previous = previous
        self._sigterm = sigterm

    def __call__(self, number: int, frame: FrameType | None) -> None:
        sigterm = self._sigterm
        if callable(self.previous):
            sigterm.expect_default_handler()
            sigterm.deliver_and_call(partial(self.previous, number, frame))
        # Kill the process only if ours is the installed handler, not one that a later handler
        # chains to. PID 1 is left alive too, as the kernel ignores its default SIGTERM.
        elif signal.getsignal(signal.SIGTERM) is self and os.getpid() != 1:
            sigterm.die()
        else:
            sigterm.deliver_and_call(lambda: None)

    def __eq__(self, other: object) -> bool:
        """Libraries ask `handler == SIG_DFL` to learn whether the app handles the signal."""
        return other is self or other is self.previous

    __hash__ = object.__hash__


def _must_return_at_once() -> bool:
    """Whether the handler has interrupted a greenlet that delivery depends on."""
    return greenlets.in_hub() or greenlets.in_one_of_ours()


def _now_or_in_a_greenlet(job: Callable[[], None]) -> None:
    if _must_return_at_once():
        greenlets.spawn_from_signal_handler(job)
    else:
        job()


def _kill() -> None:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    os.kill(os.getpid(), signal.SIGTERM)


def _kill_after(seconds: float) -> None:
    native.sleep(seconds)
    os.kill(os.getpid(), signal.SIGTERM)


def _native_handler() -> int | None:
    """The OS-level handler's address. `signal.getsignal` sees only handlers set in Python."""
    return _handler_reader()(signal.SIGTERM)


@cache
def _handler_reader() -> Callable[[int], int | None]:
    try:
        import ctypes

        return ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(("PyOS_getsig", ctypes.pythonapi))
    except (ImportError, AttributeError):  # A Python built without ctypes, or linked statically.
        return lambda _number: None
