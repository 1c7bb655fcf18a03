"""The current operation. `context` holds it, but knows it only as a `Node`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Final, cast

from .. import context
from .base import Operation

entered: Final = cast(Callable[[], Operation | None], context.entered)


def current() -> Operation | None:
    """The innermost open operation."""
    op = entered()
    while op is not None and op._end_ns:
        op = op.parent
    return op
