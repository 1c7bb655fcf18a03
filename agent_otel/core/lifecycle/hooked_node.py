"""A node with its resolved hooks, and the points at which kinds of operation differ."""

from __future__ import annotations

from collections.abc import Mapping
from time import perf_counter_ns, time_ns
from typing import Any, ClassVar

from .. import context, outcomes, registry
from ..errors import Reject, Stop
from ..hooks.chain import NO_HOOKS, PROCESS_WIDE
from ..node import Node
from ..responses.reader import text_of
from . import replay


class HookedNode(Node):
    __slots__ = (
        "_active_hooks",
        "_chain",
        "_children",
        "_ending",
        "_engine",
        "_is_request",
        "_rewritten",
        "_unattended",
    )

    # The fields that `before` and `after` hooks may rewrite.
    _inputs: ClassVar[tuple[str, ...]] = ()
    _outputs: ClassVar[tuple[str, ...]] = ("output",)

    _asks_model: ClassVar[bool] = False

    parent: HookedNode | None
    _run: HookedNode | None
    _stop: Stop | None

    def __init__(
        self, name: str, parent: HookedNode | None, attributes: Mapping[str, Any] | None
    ) -> None:
        Node.__init__(self, name, parent, attributes)
        self._scope = context.scope()  # A stream may be opened after its block has been left.
        self._active_hooks = PROCESS_WIDE
        self._chain = NO_HOOKS
        self._children: dict[HookedNode, bool] | None = None  # Those that `start` opened.
        self._ending = self._unattended = self._rewritten = False
        # A request is hidden from the hooks that caused it, or one that asks a model would recurse.
        self._is_request = False
        self._engine: replay.Engine | None = None

    @property
    def text(self) -> str:
        """The output as text."""
        if self.output is None:
            return ""
        try:
            text = text_of(self.output)
            return str(self.output) if text is None else text
        except Exception:
            return f"<{type(self.output).__name__}>"

    def fail(self, error: BaseException | str) -> None:
        """Record a failure without raising."""
        if not self._end_ns:
            self.outcome, self.error = outcomes.classify(error, self)

    def _open(self, at_ns: int = 0) -> None:
        if self._start_ns:
            raise RuntimeError(f"this {type(self).__name__} has already run; make a new one")
        tick = perf_counter_ns()
        parent = self.parent
        if parent is None:
            parent = self.parent = self._parent_under(context.entered())
        if parent is None or not parent._start_ns:
            # One reading of the wall clock per tree: a clock step cannot distort durations.
            self._epoch = time_ns() - tick
        else:
            self._epoch, self._run = parent._epoch, parent.run  # type: ignore[assignment]
            self._active_hooks, self._trace_id = parent._active_hooks, parent._trace_id
        self._start_ns = at_ns or tick + self._epoch
        self._caused_by = context.causing_hooks()
        inherited = None if parent is None else parent._scope
        made_in, here = self._scope, context.scope()
        scope = inherited
        if made_in is not inherited or here is not inherited:
            scope = self._scope = context.narrowed(context.narrowed(inherited, made_in), here)
        self._join()
        scope_hooks = scope._hooks if scope else ()
        if here is not made_in:  # One block made it, and another reads it.
            scope_hooks += (*(made_in._hooks if made_in else ()), *(here._hooks if here else ()))
        for hooks in scope_hooks:
            self._active_hooks = self._active_hooks.joined(hooks)
        self._chain = self._active_hooks.chain(type(self))
        if self._caused_by and self._is_request:
            self._chain = self._chain.for_request_by(self._caused_by, self._asks_model)
        if self._engine is None and replay.engine_here is not None:
            self._engine = replay.engine_here()
        if self._engine is not None:
            self._start_ns = at_ns or self._now()
            self._engine.adopt(self)
        self._touch(tick)
        registry.open_operations[self] = True

    def _conclude(self, error: BaseException | str | None, outcome: str | None, at_ns: int) -> None:
        if outcome == outcomes.REJECTED and not isinstance(error, Reject):
            error = Reject("rejected" if error is None else str(error))
        if error is not None:
            self.fail(error)
        self.outcome = outcome = outcome or self.outcome or outcomes.OK
        if outcome == outcomes.OK:
            self.error = None
        tick = perf_counter_ns()
        end_ns = at_ns or (tick + self._epoch if self._engine is None else self._now())
        self._end_ns = end_ns if end_ns > self._start_ns else self._start_ns
        # Its own silence lasts, since a thread that hangs in it is not ended by a cancellation.
        if self.parent is not None:
            self.parent._touch(tick)
        self._settle()
        if self._unattended:
            registry.unattended.pop(self, None)
            if self.parent is not None and self.parent._children:
                self.parent._children.pop(self, None)
        if self._cleanups:
            cleanups, self._cleanups = self._cleanups, None
            for cleanup in cleanups:
                cleanup(self)

    def _now(self) -> int:
        return (self._engine and self._engine.now_ns()) or perf_counter_ns() + self._epoch

    def _active_stop(self) -> Stop | None:
        run = self._run
        while run is not None and run._stop is None:
            run = run._run
        return None if run is None else run._stop

    def _raise_if_stopped(self) -> None:
        if (stop := self._active_stop()) is not None:
            raise stop.with_traceback(None)

    # Subclasses override these.

    def _parent_under(self, entered: Any) -> Any:
        return entered

    def _join(self) -> None:
        """The parent and the run are now known."""

    def _begin_attempt(self) -> None:
        """The body is about to run, perhaps not for the first time."""
        self._raise_if_stopped()
        if self._executed:
            self.outcome = self.error = self.output = None
        else:
            self._executed = True
            self._count()

    def _set_attempt_aside(self) -> None:
        """One run of the body is over, and another has begun or is about to."""

    def _count(self) -> None:
        """The body is running for the first time."""

    def _take_result(self, result: Any) -> None:
        if result is not None:
            self.output = result

    def _take_item(self, item: Any) -> None:
        """The body, a generator, has yielded."""
        self._touch(perf_counter_ns())

    def _check_output(self) -> None:
        """The body has returned, and may have returned a failure."""

    def _settle(self) -> None:
        """The outcome is known, and `on_end` hooks are about to run."""
