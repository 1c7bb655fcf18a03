"""Derives span and trace ids from an operation's id, so that a replayed run keeps its trace."""

import copy
import hashlib
from typing import Any

from opentelemetry.sdk.trace.id_generator import IdGenerator
from opentelemetry.trace import Tracer

from agent_otel.core.internal import Operation


class _Derived(IdGenerator):
    def __init__(self, seed: str) -> None:
        self._digest = hashlib.sha256(seed.encode()).digest()

    def generate_span_id(self) -> int:
        return int.from_bytes(self._digest[:8])

    def generate_trace_id(self) -> int:
        return int.from_bytes(self._digest[8:24])


def with_ids_of(op: Operation, tracer: Tracer) -> Tracer:
    """A copy of the tracer that uses `op`'s ids. Only the SDK's tracer has an id generator."""
    if not hasattr(tracer, "id_generator"):
        return tracer
    own: Any = copy.copy(tracer)
    own.id_generator = _Derived(op.id)
    return own  # type: ignore[no-any-return]
