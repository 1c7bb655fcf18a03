"""Carries the current run into the threads, pools and tasks that it starts.

Only our context and OpenTelemetry's travel, so the app's own context variables behave as before.
Outside a run the wrappers do nothing, but for noting when each item was put on a queue.
"""

from __future__ import annotations

import functools
import inspect
import sys
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context
from types import FrameType, MethodType
from typing import Any, Final, TypeAlias

from .. import context, diagnostics, registry
from ..context import Lease
from ..node import Node
from ..runtime import imports
from . import greenlet_runs, places, queues, services

Method: TypeAlias = Callable[..., Any]

_POOL_METHODS: Final = (
    "apply_async",
    "imap",
    "imap_unordered",
    "map",
    "map_async",
    "starmap",
    "starmap_async",
)

_patching: Final = registry.process_lock()
_patched: Final[set[type]] = set()


def install() -> None:
    """Called once there is a hook or an adapter to carry the run for."""
    services.note_app(sys._getframe(1))
    if threading.Thread in _patched:
        return
    import queue
    from concurrent.futures import Future, ThreadPoolExecutor
    from multiprocessing.pool import ThreadPool

    _patch(ThreadPoolExecutor, submit=_submitting)
    _patch(Future, add_done_callback=_calling_back)
    _patch(ThreadPool, __init__=_outside_any_run, **dict.fromkeys(_POOL_METHODS, _sending))
    _follow_jobs(queue)
    _patch(threading.Thread, start=_starting)
    _watch_for_gevent()


@functools.cache
def _watch_for_gevent() -> None:
    def on_gevent(gevent: Any) -> None:
        gevent.Greenlet.add_spawn_callback(greenlet_runs.on_spawn)
        _patch(gevent, spawn_raw=greenlet_runs.spawning_raw)

    imports.when_imported("gevent", on_gevent)
    imports.when_imported(
        "gevent.pool", lambda found: _patch(found.GroupMappingMixin, apply_async=_applying)
    )
    imports.when_imported(
        "gevent.threadpool", lambda found: _patch(found.ThreadPool, spawn=_submitting)
    )


def install_on_running_loop() -> None:
    """Tasks inherit by themselves, but for a worker's job, a generator's block and a socket's."""
    running = getattr(sys.modules.get("asyncio"), "_get_running_loop", None)
    loop = running() if running and _patched else None
    if loop is not None and type(loop) not in _patched:
        _patch(type(loop), create_task=_creating_task, _add_reader=_watching_socket)
        _follow_jobs(sys.modules["asyncio"])


def _follow_jobs(module: Any) -> None:
    # Its other queues override these. Pools of connections, which are no jobs, use `LifoQueue`.
    _patch(module.Queue, _put=queues.putting, _get=queues.getting)


def _patch(owner: type, **wrappers: Callable[[Method], Method]) -> None:
    with _patching:
        if owner in _patched:
            return
        _patched.add(owner)
        for name, wrap in wrappers.items():
            if (original := getattr(owner, name, None)) is not None:
                try:
                    setattr(owner, name, functools.update_wrapper(wrap(original), original))
                except TypeError:  # An event loop that is written in C.
                    return


def _starting(start: Method) -> Method:
    def start_in_run(thread: threading.Thread, /, *args: Any, **kwargs: Any) -> Any:
        op = context.entered()
        if (op is None and context.is_empty()) or thread.ident is not None:
            return start(thread, *args, **kwargs)
        state = context.handed_on(op)
        if not _is_service(thread, sys._getframe(1)):
            _run_after(thread, lambda: context.swap_in(state), op)
        elif op is not None:
            lease, source = Lease(op), [state[1]]
            _run_after(thread, lambda: context.swap_in(context.leased(lease, source.pop())), None)
        return start(thread, *args, **kwargs)

    return start_in_run


def _run_after(thread: threading.Thread, prepare: Callable[[], None], op: Node | None) -> None:
    own, run = vars(thread).get("run"), thread.run
    held = None if op is None else weakref.ref(op)
    pending = [prepare]  # Emptied, so that a `Thread` that is kept does not keep the run.

    def run_prepared(_: threading.Thread) -> Any:
        if getattr(vars(thread).get("run"), "__func__", None) is run_prepared:
            vars(thread).pop("run") if own is None else vars(thread).update(run=own)
        if pending:
            pending.pop()()
        return places.work_for(held, True, run)

    # A method, as other libraries that wrap `start` take `run` to be one.
    vars(thread)["run"] = MethodType(run_prepared, thread)


def _submitting(submit: Method) -> Method:
    def submit_in_run(pool: Any, fn: Any, /, *args: Any, **kwargs: Any) -> Any:
        if (op := context.entered()) is None and context.is_empty():
            return submit(pool, fn, *args, **kwargs)
        # Another interpreter gets its work by pickle, and shares no run with this one.
        if type(pool).__name__ == "InterpreterPoolExecutor":
            return submit(pool, fn, *args, **kwargs)
        state = context.handed_on(op)
        if op and not context.is_in_context(op) and (copied := _context_of(fn)) is not None:
            with suppress(RuntimeError):  # It is in use, so it is no fresh copy.
                copied.run(context.swap_in, state)
        held = None if op is None else weakref.ref(op)
        task = functools.partial(context.call_in, state, places.work_for, held, False, fn)
        # The worker that this may start belongs to the pool.
        return context.call_in(context.OUTSIDE_ANY_RUN, submit, pool, task, *args, **kwargs)

    return submit_in_run


def _context_of(fn: Any) -> Context | None:
    """The copy of the caller's context that `fn` runs in, if it comes from `asyncio.to_thread`."""
    owner = getattr(fn.func, "__self__", None) if type(fn) is functools.partial else None
    return owner if type(owner) is Context else None


def _calling_back(add_done_callback: Method) -> Method:
    def add_in_run(future: Any, fn: Any) -> Any:
        return add_done_callback(future, _in_current_run(fn))

    return add_in_run


def _sending(send: Method) -> Method:
    signature = inspect.signature(send)

    def send_in_run(*args: Any, **kwargs: Any) -> Any:
        if context.entered() is None and context.is_empty():
            return send(*args, **kwargs)
        call = signature.bind(*args, **kwargs)
        for name in ("func", "callback", "error_callback"):
            if call.arguments.get(name) is not None:
                call.arguments[name] = _in_current_run(call.arguments[name])
        return send(*call.args, **call.kwargs)

    return send_in_run


def _applying(apply_async: Method) -> Method:
    def apply_in_run(
        pool: Any, func: Any, args: Any = None, kwds: Any = None, callback: Any = None
    ) -> Any:
        return apply_async(pool, func, args, kwds, callback and _in_current_run(callback))

    return apply_in_run


def _in_current_run(fn: Method) -> Method:
    op = context.entered()
    if op is None and context.is_empty():
        return fn
    return functools.partial(context.call_in, context.handed_on(op), fn)


def _outside_any_run(method: Method) -> Method:
    return lambda *args, **kwargs: context.call_in(context.OUTSIDE_ANY_RUN, method, *args, **kwargs)


def _creating_task(create_task: Method) -> Method:
    def create_in_run(loop: Any, coro: Any, *args: Any, **kwargs: Any) -> Any:
        op, lease = context.entered(), context.lease()
        if getattr(coro, "__qualname__", None) == "Queue.get":
            if op is not None:
                queues.expect_job(op)  # As by `wait_for`: the job will be the caller's.
        elif isinstance(lease, queues.Job) or (op and not lease and not context.is_in_context(op)):
            # The task would follow its worker to the next job, or miss its generator's block.
            return context.call_in(context.handed_on(op), create_task, loop, coro, *args, **kwargs)
        task = create_task(loop, coro, *args, **kwargs)
        if op is not None and lease is None:
            places.note_task(task, op)
        return task

    return create_in_run


def _watching_socket(add_reader: Method) -> Method:
    """A connection that a run opens or reads from goes on to bring other requests."""

    def add_in_run(*args: Any) -> Any:
        if (op := context.entered()) is None:
            if context.is_empty():
                return add_reader(*args)
            return context.call_in(context.OUTSIDE_ANY_RUN, add_reader, *args)
        return context.call_in(context.leased(Lease(op), context.snapshot()[1]), add_reader, *args)

    return add_in_run


def _is_service(thread: threading.Thread, starter: FrameType) -> bool:
    try:
        return services.is_service_thread(thread, starter)
    except Exception as error:  # It looks at the app's objects, which must not fail its `start`.
        diagnostics.report_crash("threads", error)
        return False
