"""The data of an operation: identity, parent, times, outcome and limits. It calls no hook."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping
from types import MappingProxyType
from typing import Any, ClassVar, Final

_NO_LIMITS: Final[Mapping[str, str]] = MappingProxyType({})


class Subject:
    """What operations and events share: a name and a place in a trace."""

    __slots__ = ("_caused_by", "_run", "_scope", "_trace_id", "attributes", "name", "parent")

    _is_instant: ClassVar[bool] = False
    _only_name: ClassVar[str | None] = None

    name: str
    parent: Node | None
    attributes: dict[str, Any]
    _run: Node | None  # The enclosing run, even if this is a run itself.
    _trace_id: int
    _caused_by: tuple[Any, ...]  # The hooks whose own code has led to this.
    _scope: Any  # The innermost block of `using` around this.

    @property
    def run(self) -> Node | None:
        """The nearest run. For a run, that is itself."""
        return self._run

    @property
    def trace_id(self) -> str | None:
        """32 hex digits, or None without telemetry."""
        return f"{self._trace_id:032x}" if self._trace_id else None

    def _owners(self) -> tuple[Any, ...]:
        """The objects that the `cls` and `instance` selectors look at."""
        return () if self._run is None else self._run._owners()


class Node(Subject):
    # Slots, so that assigning a field that this operation lacks fails instead of doing nothing.
    __slots__ = (
        "__weakref__",
        "_active_at",
        "_ambient",
        "_cleanups",
        "_end_ns",
        "_entry",
        "_epoch",
        "_executed",
        "_id",
        "_limits",
        "_own_span",
        "_read_by",
        "_start_ns",
        "_stop",
        "_telemetry",
        "_uncopied",
        "_yielded_at",
        "error",
        "outcome",
        "output",
        "state",
    )

    _copied_on_read: ClassVar[str | None] = None  # The one field that is, if any.

    _epoch: int  # Wall clock minus monotonic clock, in nanoseconds.
    _stop: Exception | None  # Set on runs only: the `Stop` that ended it.

    def __init__(
        self, name: str, parent: Node | None, attributes: Mapping[str, Any] | None
    ) -> None:
        self._uncopied: Any = None  # The hook's buffer, until the hook reads that field.
        self.name = name
        self.parent = parent
        self.attributes = dict(attributes) if attributes else {}
        self.state: dict[Any, Any] = {}
        self.output: Any = None
        self.outcome: str | None = None
        self.error: BaseException | str | None = None
        self._run = None
        self._caused_by = ()
        self._id: str | None = None
        self._trace_id = self._start_ns = self._end_ns = 0
        self._active_at = 0  # The monotonic time of the latest activity in it.
        # For a stream: the `Place` of its latest turn, and since when it waits for the next.
        self._read_by: Any = None
        self._yielded_at = 0
        self._executed = False
        self._cleanups: list[Callable[[Any], object]] | None = None
        # The context frame and token of a `with` block that was left from another context.
        self._entry: tuple[Any, Any] | None = None
        # Why hooks cannot take effect: by field ("args"), by phase ("before") or "stop".
        self._limits = _NO_LIMITS
        self._own_span = True  # False if the framework makes the span.
        # Telemetry's: the OpenTelemetry context to set on entry, and its own record.
        self._ambient: Any = None
        self._telemetry: Any = None

    def __repr__(self) -> str:
        status = self.outcome or ("open" if self._start_ns else "new")
        return f"<{type(self).__name__} {self.name!r} {status}>"

    @property
    def id(self) -> str:
        if self._id is None:
            self._id = os.urandom(8).hex()
        return self._id

    def _at_end(self, cleanup: Callable[[Any], object]) -> None:
        """Call `cleanup(self)` however this ends. It must not raise."""
        if self._cleanups is None:
            self._cleanups = []
        self._cleanups.append(cleanup)

    def _touch(self, tick: int) -> None:
        """Note activity here and in all around it, so that none counts as stalled."""
        op: Node | None = self
        while op is not None:
            op._active_at = tick
            op = op.parent

    def _lineage(self) -> Iterator[Any]:
        """This operation and its ancestors, innermost first."""
        op: Node | None = self
        while op is not None:
            yield op
            op = op.parent

    def _is_within(self, other: Node) -> bool:
        return any(op is other for op in self._lineage())
