"""Chooses ids, so that a replayed run keeps its trace, and a late score joins its run's."""

import copy
import hashlib
from typing import Any

from opentelemetry.sdk.trace.id_generator import IdGenerator, RandomIdGenerator
from opentelemetry.trace import Tracer

from agent_otel.core.internal import Operation


class _Derived(IdGenerator):
    def __init__(self, seed: str) -> None:
        self._digest = hashlib.sha256(seed.encode()).digest()

    def generate_span_id(self) -> int:
        return int.from_bytes(self._digest[:8])

    def generate_trace_id(self) -> int:
        return int.from_bytes(self._digest[8:24])


class _InTrace(RandomIdGenerator):
    def __init__(self, trace_id: int) -> None:
        self._trace_id = trace_id

    def generate_trace_id(self) -> int:
        return self._trace_id


def with_ids_of(op: Operation, tracer: Tracer) -> Tracer:
    return _with_generator(tracer, _Derived(op.id))


def in_trace(trace_id: int, tracer: Tracer) -> Tracer:
    """Its root spans join this trace. A made-up parent would get a warning in Jaeger."""
    return _with_generator(tracer, _InTrace(trace_id))


def _with_generator(tracer: Tracer, generator: IdGenerator) -> Tracer:
    """A copy of the tracer. Only the SDK's has an id generator."""
    while (behind_proxy := getattr(tracer, "_tracer", None)) is not None:
        tracer = behind_proxy
    if not hasattr(tracer, "id_generator"):
        return tracer
    own: Any = copy.copy(tracer)
    own.id_generator = generator
    return own  # type: ignore[no-any-return]
