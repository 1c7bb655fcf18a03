"""A span for a framework's own structure, which hooks and the tree of operations do not have."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Final

from ..core import internal
from ..core.internal import Action, Chain, Operation, Reject, context, outcomes, phases, run_sync

_TELEMETRY: Final = "telemetry"  # The name of the watchers that make spans.


@contextmanager
def span_only(name: str, here: Operation) -> Iterator[None]:
    """Put the block's spans under a new one. `here`, the entered operation, stays their parent."""
    op = Action(name, parent=here)
    op.state[internal.SPAN_ONLY] = True
    internal.open_operation(op)
    chain = internal.chain_of(op)
    starts, ends = (
        tuple(hook for hook in phase if hook.name == _TELEMETRY)
        for phase in (chain.on_start, chain.on_end)
    )
    internal.set_chain(op, Chain(on_start=starts, on_end=ends))
    run_sync(phases.begin(op, False))
    outside = context.snapshot()
    context.swap_in((outside[0], internal.otel_context_of(op)))
    try:
        yield
    except BaseException as error:
        op.outcome, op.error = _outcome_of(error), error
        raise
    finally:
        context.swap_in(outside)
        run_sync(phases.close(op, False))


def _outcome_of(error: BaseException) -> str:
    """Not `classify`, which would take a signal for this span's own, and so from its run."""
    if isinstance(error, Reject) and internal.signal_owner(error) is None:
        return outcomes.REJECTED
    if outcomes.stop_behind(error) is not None:
        return outcomes.STOPPED
    return outcomes.control_flow(error) or outcomes.ERROR
