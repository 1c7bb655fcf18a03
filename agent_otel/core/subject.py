"""What operations and events have in common: a name and a place in a trace."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar

if TYPE_CHECKING:
    from .operation import Operation
    from .operations import Run


class Subject:
    __slots__ = ("_run", "_trace_id", "attributes", "name", "parent")

    _is_instant: ClassVar[bool] = False
    _only_name: ClassVar[str | None] = None

    name: str
    parent: Operation | None
    attributes: dict[str, Any]
    _run: Run | None  # The run around this one, even if this is a run itself.
    _trace_id: int

    @property
    def run(self) -> Run | None:
        """The nearest run. For a run, that is itself."""
        return self._run

    @property
    def trace_id(self) -> str | None:
        """32 hex digits, or None without telemetry."""
        return f"{self._trace_id:032x}" if self._trace_id else None

    def _owners(self) -> tuple[Any, ...]:
        """The objects that the `cls` and `instance` selectors look at."""
        return () if self._run is None else (self._run.instance,)
