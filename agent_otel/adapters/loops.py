"""For frameworks whose loop can only be seen from its calls: finds the run, and keeps its steps."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Final, Self

from ..core import internal
from ..core.internal import (
    ModelCall,
    Operation,
    Reject,
    Run,
    Signal,
    Step,
    Usage,
    outcomes,
    phases,
    run_sync,
)
from .base import Attachment, Op, _attaching
from .endings import stop_behind
from .frameworks import Framework
from .patching import PatchingAdapter

_ALREADY_ACTED_ON: Final = {"output": "its tool calls have already run"}


class Loop:
    """What an adapter remembers about one run. Each adapter has its own subclass."""

    def __init__(self, attachment: Attachment, run: Run) -> None:
        self.attachment, self.run = attachment, run
        self.step: Step | None = None
        self._tied: set[Operation] | None = None
        run.state[type(self)] = self

    @classmethod
    def here(cls) -> Self | None:
        """That of the nearest run, even one that has ended: guards hold for what outlives it."""
        op = internal.entered()
        if op is not None and op.run is not None:
            for run in op.run._and_outer_runs():
                if (loop := run.state.get(cls)) is not None:
                    return loop  # type: ignore[no-any-return]
        return None

    @classmethod
    def makes_spans(cls) -> bool:
        loop = cls.here()
        return loop is not None and loop.run._own_span

    def adopt(self, op: Op) -> Op:
        """Prepare a call, and file it under the open step."""
        if internal.entered() is self.run:
            op.parent = self.step
        return self.attachment.prepare(op)

    def report_remainder(self, call: ModelCall, usage: Usage) -> None:
        """Tokens that were learned of late. They are no request of their own, so none is timed."""
        call.usage, call.attributes["agent_otel.remainder"] = usage, True
        phases.report(self.attachment.prepare(call), None)

    def tie(self, op: Op) -> Op:
        """Cancel `op` with the run: a thread or a dropped generator would not hear of it."""
        if self._tied is None:
            self._tied = set()
            self.run._at_end(self._cancel_tied)
        self._tied.add(op)
        op._at_end(self._tied.discard)
        return op

    def _cancel_tied(self, run: Operation) -> None:
        if run.outcome == outcomes.CANCELLED:
            for op in list(self._tied or ()):
                run_sync(phases.close(op, False, None, outcomes.CANCELLED, run._end_ns))

    async def begin_step(self, messages: Any, wait: bool = True) -> Step:
        """A turn lasts from asking the model until its tools have answered."""
        await self.end_step(wait)
        step = self.attachment.prepare(Step(messages, parent=self.run))
        self.step = await step.astart() if wait else step.start()
        return step

    async def answered(self, step: Step, output: Any, final: bool, wait: bool = True) -> str | None:
        """The model has replied. If a hook vetoes finishing with that, return its reason."""
        step.output, step.final = output, final
        if not final:
            step._limits = {**step._limits, **_ALREADY_ACTED_ON}
            return None
        try:
            await self.end_step(wait)
        except Reject as veto:
            if veto.final:
                raise
            return veto.reason
        return None

    async def end_step(self, wait: bool = True, error: BaseException | None = None) -> None:
        step, self.step = self.step, None
        if step is not None:
            await step._end(wait, error or self.run._active_stop(), None, None)

    @contextmanager
    def unwrapping_signals(self) -> Iterator[None]:
        """Give the run's caller a hook's decision itself, whatever the framework made of it."""
        try:
            yield
        except Exception as error:
            cause = error.__cause__ if isinstance(error.__cause__, Signal) else None
            signal = stop_behind(error, self.run) or cause
            if signal is None or signal is error:
                raise
            raise signal from None
        self.run._raise_if_stopped()


class LoopAdapter(PatchingAdapter):
    """Also follows sub-agents, and wraps classes that are not known until they are used."""

    def __init__(self, framework: Framework, loop: type[Loop]) -> None:
        super().__init__(framework)
        self._loop = loop
        self._wrapped: set[tuple[type, str]] = set()

    def attachment_for(self, target: Any) -> Attachment | None:
        found, outer = super().attachment_for(target), self._loop.here()
        return outer.attachment if outer and found in (None, self.everywhere) else found

    def wrap_once(self, owner: type, name: str, wrap: Callable[[Any], Any]) -> None:
        if name in vars(owner) and (owner, name) not in self._wrapped:
            with _attaching:
                if self._users and (owner, name) not in self._wrapped:
                    self.patches.patch(owner, name, wrap)
                    self._wrapped.add((owner, name))
                    self.patches.on_detach(self._wrapped.clear)

    def patch_class_of(self, value: object, name: str, wrap: Callable[[Any], Any]) -> None:
        """Wrap a method of a class that is not known until a run uses it, such as a tool's."""
        kinds = (value if isinstance(value, type) else type(value)).__mro__
        owner = next((kind for kind in kinds if name in vars(kind)), None)
        if owner is not None and inspect.isfunction(vars(owner)[name]):
            self.wrap_once(owner, name, wrap)
