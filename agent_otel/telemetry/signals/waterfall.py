"""Draws a finished run as a waterfall. It shows names, numbers and outcomes, and no content."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Final, TextIO

from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.text import Text

from agent_otel.core import internal
from agent_otel.core.internal import (
    Action,
    EmbeddingCall,
    Hooks,
    ModelCall,
    Operation,
    Plan,
    ProviderCall,
    Retrieval,
    Run,
    Step,
    ToolCall,
    outcomes,
    printable,
)
from agent_otel.telemetry import catalog
from agent_otel.telemetry.signals.record import Record, decided_by, error_type

MAX_ROWS: Final = 200

_KINDS: Final = (Run, Plan, ModelCall, EmbeddingCall, Retrieval, ToolCall, Action)
_LAST: Final = -1e12
_MAX_INDENT: Final = 6
_NARROWEST, _WIDEST = 80, 120
_COLOURS: Final = {outcomes.OK: "green", outcomes.ERROR: "red"}


@dataclass(slots=True)
class _Row:
    """One span's row. It holds no reference to the operation, which can then be freed."""

    name: str
    start_ns: int
    end_ns: int = 0
    outcome: str = "open"
    cause: str = ""
    tokens: int | None = None
    cost: float | None = None
    children: list[_Row] = field(default_factory=list)

    def with_depths(self, depth: int = 0) -> Iterator[tuple[int, _Row]]:
        yield depth, self
        for child in sorted(self.children, key=lambda row: row.start_ns):
            yield from child.with_depths(depth + 1)


class Waterfall:
    """One outermost run: its first `MAX_ROWS` spans, and a count of the rest."""

    def __init__(self, run: Operation) -> None:
        self.root = _Row(_span_name(run), internal.start_ns(run))
        self.trace_id: str | None = None
        self._lock = threading.RLock()
        self._spans = 1
        self._unseen_failures = 0

    def add(self, op: Operation, parent: _Row | None) -> _Row | None:
        with self._lock:
            self._spans += 1
            if parent is None or self._spans > MAX_ROWS:
                return None
        row = _Row(_span_name(op), internal.start_ns(op))
        parent.children.append(row)
        return row

    def finish(self, op: Operation, row: _Row | None) -> None:
        if row is None:
            with self._lock:
                self._unseen_failures += op.outcome in outcomes.FAILED
            return
        row.name, row.end_ns, row.outcome = _span_name(op), internal.end_ns(op), str(op.outcome)
        if isinstance(op, Run | ProviderCall):
            row.tokens, row.cost = op.usage.total_tokens, op.cost
        if op.outcome == outcomes.ERROR and (cause := error_type(op)) != catalog.OTHER:
            row.cause = cause
        elif op.outcome in (outcomes.REJECTED, outcomes.STOPPED):
            row.cause = f"by {decided_by(op)}"

    def print(self, stream: TextIO) -> None:
        """Prints in one write, so that runs which end together do not interleave."""
        console = Console(file=stream)
        with console.capture() as captured:
            console.print(Text("\n").join(self._lines(console)), soft_wrap=True)
        stream.write(captured.get())
        stream.flush()

    def _lines(self, console: Console) -> Iterator[Text]:
        width = min(max(console.width, _NARROWEST), _WIDEST) if console.is_terminal else _NARROWEST
        spare = width - _NARROWEST
        names, bars = 30 + spare // 2, 14 + spare - spare // 2
        block = "#" if console.options.ascii_only else "█"

        def fit(text: str, cells: int) -> str:
            text = printable(text, encoding=console.encoding)
            if cell_len(text) > cells:
                text = set_cell_size(text, cells - 3) + "..."
            return set_cell_size(text, cells)

        heading = _figures("time", "tokens", "cost")
        yield Text(f"{'span':<{names + 1 + bars}}{heading}outcome", "bold")
        for depth, row in self.root.with_depths():
            indent = "  " * min(depth, _MAX_INDENT)
            colour = _COLOURS.get(row.outcome, "yellow")
            figures = _figures(_duration(row), _count(row.tokens), _dollars(row.cost))
            yield Text.assemble(
                fit(indent + row.name, names) + " ",
                (self._bar(row, bars, block), colour),
                figures,
                (row.outcome, colour),
            )
            if row.cause:
                cause = fit(f"{indent}  ({row.outcome}: {row.cause})", width).rstrip()
                yield Text(cause.replace(": by ", " by ", 1), colour)
        if (unseen := self._spans - MAX_ROWS) > 0:
            yield Text(f"[{unseen} more spans are not shown; {self._unseen_failures} failed]")

    def _bar(self, row: _Row, cells: int, block: str) -> str:
        root = self.root
        scale = cells / max(root.end_ns - root.start_ns, 1)
        first = min(max(int((row.start_ns - root.start_ns) * scale), 0), cells - 1)
        last = round(((row.end_ns or root.end_ns) - root.start_ns) * scale)
        return (" " * first + block * max(min(last, cells) - first, 1)).ljust(cells)


def console_hooks() -> Hooks:
    """Hooks that print each finished outermost run to stderr."""
    return waterfall_hooks(lambda waterfall: waterfall.print(sys.stderr))


def waterfall_hooks(finished: Callable[[Waterfall], object]) -> Hooks:
    """Hooks that pass each finished outermost run to `finished`."""
    hooks = Hooks()

    @hooks.on_start(Operation, name="console")
    def open_row(op: Operation) -> None:
        is_served = isinstance(op, ToolCall) and internal.is_served(op)
        outer = op.run.parent if is_served and op.run else op.parent  # No hook sees that run.
        if outer is not None and (above := outer.state.get(hooks)):
            waterfall, parent = above
            # A step has no span, so what happens in it belongs to the row above.
            op.state[hooks] = (
                above if isinstance(op, Step) else (waterfall, waterfall.add(op, parent))
            )
        elif isinstance(op, Run) or (outer is None and isinstance(op, _KINDS)):
            waterfall = Waterfall(op)
            op.state[hooks] = (waterfall, waterfall.root)

    @hooks.on_end(*_KINDS, name="console", priority=_LAST)
    def close_row(op: Operation) -> None:
        if place := op.state.get(hooks):
            waterfall, row = place
            waterfall.finish(op, row)
            if row is waterfall.root:
                waterfall.trace_id = op.trace_id
                finished(waterfall)

    return hooks


def _span_name(op: Operation) -> str:
    kind = next((kind for kind in _KINDS if isinstance(op, kind)), Action)
    return Record(op, kind, lambda limit, agent: None).names.span_name


def _figures(time: str, tokens: str, cost: str) -> str:
    return f" {time:>7} {tokens:>6} {cost:>9} "


def _duration(row: _Row) -> str:
    if not row.end_ns:
        return ""
    seconds = (row.end_ns - row.start_ns) / 1e9
    if seconds < 0.9995:
        return f"{seconds * 1000:.{1 if seconds < 0.01 else 0}f} ms"
    return f"{seconds:.1f} s" if seconds < 1000 else f"{seconds / 3600:.1f} h"


def _count(tokens: int | None) -> str:
    if tokens is None:
        return ""
    return str(tokens) if tokens < 1e6 else f"{tokens / 1e6:.4g}M"


def _dollars(cost: float | None) -> str:
    if cost is None:
        return ""
    return f"${cost:.{6 if cost < 1 else 2}f}"
