"""DBOS and Prefect resume a run by running it again, with the recorded results of what finished.

Neither says that it is replaying, so an operation is a replay if all its results were recorded.
"""

from __future__ import annotations

from typing import Any, Final

from ...core import internal
from ...core.internal import replay, when_imported
from ...kit import Operation, chain_of, entered, private
from ...kit.durable import unless_replayed

_DBOS: Final = "dbos._sys_db:SystemDatabase.check_operation_execution"
_PREFECT: Final = "prefect.task_engine:AsyncTaskRunEngine.call_task_fn"
_LOST: Final = "a recovered run's calls are counted again"


class Results(replay.Engine):
    """Whether one operation's results were recorded earlier, or computed now."""

    def __init__(self, follows_replay: Operation | None = None) -> None:
        self.were_recorded = self.were_computed = False
        self._follows_replay = follows_replay

    def adopt(self, op: Operation) -> None:
        internal.set_engine(op, self)
        chain = chain_of(op)
        internal.set_chain(op, chain._replace(on_end=unless_replayed(chain.on_end, self)))

    def is_replaying(self) -> bool:
        # A refused call has no result to record, so it is a replay if its step is.
        was_refused_before = self._follows_replay and not internal.was_executed(
            self._follows_replay
        )
        return bool(self.were_recorded or was_refused_before) and not self.were_computed


def detect_replays(run: Operation) -> None:
    """For a durable run. One in a Temporal workflow has its engine already."""
    if internal.engine_of(run) is None:
        Results().adopt(run)


def support_recovery() -> None:
    """Patch each engine now, or once the app imports it."""
    when_imported("dbos", lambda _: private.wrap(_DBOS, _wrap_dbos, _LOST))
    when_imported("prefect.task_engine", lambda _: private.wrap(_PREFECT, _wrap_prefect, _LOST))


def _wrap_dbos(look_up: Any) -> Any:
    def noting(*args: Any, **kwargs: Any) -> Any:
        recorded = look_up(*args, **kwargs)
        _note(recorded is not None)
        return recorded

    return noting


def _wrap_prefect(call: Any) -> Any:
    async def noting(engine: Any, transaction: Any, *args: Any, **kwargs: Any) -> Any:
        _note(transaction.is_committed())
        return await call(engine, transaction, *args, **kwargs)

    return noting


def _note(is_recorded: bool) -> None:
    here = entered()
    for op in internal.lineage(here) if here else ():
        if op.run is not None and isinstance(internal.engine_of(op.run), Results):
            if internal.engine_of(op) is None:
                Results().adopt(op)
            if isinstance(results := internal.engine_of(op), Results):
                results.were_recorded |= is_recorded
                results.were_computed |= not is_recorded
