"""SumoSpace.

Its hooks cannot veto, and miss model calls, cancellation and, in react mode, the tool's name. So
the adapter wraps public methods of the kernel, committee, provider router and tool registry.
"""

from __future__ import annotations

from functools import partial
from typing import Any, Final

from sumospace.kernel import ExecutionTrace, SumoKernel

from ...kit import (
    Adapter,
    Call,
    Feature,
    Format,
    Reading,
    Reject,
    Route,
    Run,
    Seam,
    StreamFormat,
    at_step_limit,
)
from ..frameworks import SUMOSPACE
from . import calls, plans
from .run import SumoRun

_KERNEL: Final = "sumospace.kernel:SumoKernel"


class SumoSpaceAdapter(Adapter[SumoRun]):
    def accepts(self, target: object) -> bool:
        return isinstance(target, SumoKernel)

    def features(self) -> list[Feature]:
        entries = [
            Seam(
                f"{_KERNEL}.{name}",
                self.intercept(Run, partial(self._run, form, subject)),
                (subject, "session_id"),
            )
            for name, form, subject in (
                ("run", _Trace, "task"),
                ("stream_run", _Items, "task"),
                ("chat", _Chat, "message"),
            )
        ]
        return [Feature("runs", [Route(entries)], sees=(Run,)), *plans.FEATURES, *calls.FEATURES]

    def _run(
        self, form: Any, subject: str, start: Any, kernel: Any, /, *args: Any, **kwargs: Any
    ) -> Call | None:
        if SumoRun.is_running(kernel):
            return None
        options = dict(zip((subject, "session_id"), args, strict=False)) | kwargs
        active = self.begin_run(
            kernel,
            str(getattr(kernel, "name", "sumospace")),  # Kernels have no name field.
            options.get(subject),
            session_id=options.get("session_id") or kernel.settings.session_id or None,
            user_id=kernel.settings.user_id or None,
        )
        if active is None:
            return None
        active.is_streamed = form is _Items

        def send(run: Run) -> Any:
            return start(kernel, **options | {subject: run.input})

        return Call(active, active.run, send, form(active))


class _Chat(Format[Any]):
    def __init__(self, active: SumoRun) -> None:
        self.active = active


class _Trace(_Chat):
    def read(self, op: Run, result: Any) -> Reading:
        active, answer = self.active, result.final_answer
        model_error = active.model_error
        halted_by = None if result.success or model_error else active.step_rejection
        if (rejection := active.plan_rejection or halted_by) is not None:
            return Reading(answer, Reject(rejection.reason, rejection.by))
        if op.outcome is None and (model_error or not result.success):
            # When the model fails, SumoSpace makes up an answer and reports success.
            return Reading(answer, model_error or result.error)
        return (
            at_step_limit(answer) if op.outcome is None and active.is_at_limit else Reading(answer)
        )

    def write(self, op: Run, output: Any, original: Any) -> Any:
        session_id = op.session_id or ""
        trace = original or ExecutionTrace(op.input, session_id, None, None, None, success=True)
        trace.final_answer = output
        return trace


class _Items(StreamFormat[Any]):
    """`stream_run` yields steps and pieces of the answer, and last the trace."""

    def __init__(self, active: SumoRun) -> None:
        self._trace, self._has_trace = _Trace(active), False

    def read_chunk(self, op: Run, chunk: Any) -> Reading | None:
        self._has_trace = isinstance(chunk, ExecutionTrace)
        return self._trace.read(op, chunk) if self._has_trace else None

    def is_done(self, op: Run) -> bool:
        return self._has_trace


ADAPTER: Final = SumoSpaceAdapter(SUMOSPACE, SumoRun)
