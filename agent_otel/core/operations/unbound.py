"""Notices a call that a guarded run seems to have sent to a worker thread without `bind`.

A thread that was there before the run, and takes its jobs from a queue, cannot be followed.
"""

from __future__ import annotations

from itertools import islice
from threading import get_ident
from typing import Final

from .. import diagnostics
from ..lifecycle.hooked_node import HookedNode
from ..registry import hooked_runs

# A busy server has thousands open, and each call outside a run pays for this search.
_NEWEST_RUNS: Final = 16


def watch(run: HookedNode) -> None:
    hooked_runs[run] = get_ident()
    run._at_end(_forget)


def warn_if_escaped(call: HookedNode) -> None:
    """For a call that is outside any run."""
    if not hooked_runs:
        return
    kind = type(call)
    for run, thread in islice(reversed(hooked_runs.copy().items()), _NEWEST_RUNS):
        if thread != get_ident() and _guards(run, kind) > _guards(call, kind):
            diagnostics.warn_once(
                "unbound work",
                f"agent-otel: {_named(call)} ran outside any run while {_named(run)} was open on "
                "another thread, so that run's guards did not judge it; if it is that run's "
                "work, wrap the job in ao.bind",
            )
            return


def _forget(run: HookedNode) -> None:
    hooked_runs.pop(run, None)


def _named(op: HookedNode) -> str:
    return repr(op.name[:256]) if type(op.name) is str else f"a {type(op).__name__}"


def _guards(where: HookedNode, kind: type[HookedNode]) -> int:
    chain = where._active_hooks.chain(kind)
    return len(chain.before) + len(chain.around) + len(chain.after)
