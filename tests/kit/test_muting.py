"""A framework's own spans and metrics are withheld by name."""

from contextvars import copy_context

from opentelemetry import trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader

from agent_otel.kit import Patches
from agent_otel.kit.muting import muted_metrics, muting


def test_only_the_named_metrics_of_the_named_meter_are_withheld():
    reader, patches = InMemoryMetricReader(), Patches()
    provider = MeterProvider([reader], shutdown_on_exit=False)
    for seam in muted_metrics("theirs", lambda name: name.startswith("shared.")):
        seam.install(patches)
    try:
        for meter in map(provider.get_meter, ("theirs", "ours")):
            meter.create_counter("shared.count").add(1)
            meter.create_histogram("shared.time").record(1)
            meter.create_counter("own").add(1)
    finally:
        patches.undo()

    [resource] = reader.get_metrics_data().resource_metrics
    assert {s.scope.name: {m.name for m in s.metrics} for s in resource.scope_metrics} == {
        "theirs": {"own"},
        "ours": {"own", "shared.count", "shared.time"},
    }


def test_a_muted_span_is_current_for_its_block_and_may_end_in_another_context(caplog):
    use_span, before = (
        muting(lambda name: True)["start_as_current_span"](None),
        trace.get_current_span(),
    )
    with use_span("turn") as span:
        assert trace.get_current_span() is span
    assert trace.get_current_span() is before

    block = use_span("turn")
    copy_context().run(block.__enter__)
    copy_context().run(block.__exit__, None, None, None)
    assert caplog.records == []
