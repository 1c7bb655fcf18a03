"""Keeps sampling from thinning the metrics: a span that a sampler drops tells us nothing."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any, Final

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.sampling import Decision, Sampler, SamplingResult

from agent_otel.core.internal import diagnostics
from agent_otel.kit import other_spans
from agent_otel.telemetry import catalog, sdk_compat

_KEEPS_ALL: Final = re.compile(
    r"(ParentBased\{root:)?(AlwaysOnSampler|TraceIdRatioBased\{1(\.0)?\})"
)


class _Recording(Sampler):
    """Records the spans that `sampler` drops. They stay unsampled, and so are not exported."""

    def __init__(self, sampler: Sampler) -> None:
        self._sampler = sampler

    def should_sample(
        self,
        parent_context: Context | None,
        trace_id: int,
        name: str,
        kind: trace.SpanKind | None = None,
        attributes: Any = None,
        links: Sequence[trace.Link] | None = None,
        trace_state: trace.TraceState | None = None,
    ) -> SamplingResult:
        result = self._sampler.should_sample(
            parent_context, trace_id, name, kind, attributes, links, trace_state
        )
        if result.decision is Decision.DROP and other_spans.are_watched:
            return SamplingResult(Decision.RECORD_ONLY, attributes, result.trace_state)
        return result

    def get_description(self) -> str:
        return self._sampler.get_description()


def record_unsampled(tracer: Any, name: str) -> None:
    """Only for our own provider: the app's processors may export whatever is recorded."""
    sampler = getattr(tracer, "sampler", None)
    if name != catalog.SCOPE and sampler is not None and not isinstance(sampler, _Recording):
        tracer.sampler = _Recording(sampler)


def warn_if_partial(span: ReadableSpan) -> None:
    sampler = sdk_compat.sampler_of(span)
    if sampler is None or isinstance(sampler, _Recording):
        return
    if not _KEEPS_ALL.match(sampler.get_description()):
        diagnostics.warn_once(
            "sampled spans",
            "agent-otel: the app's tracer provider samples, so the metrics that come from other "
            "libraries' spans may miss some runs and calls; sample in the Collector instead",
        )
