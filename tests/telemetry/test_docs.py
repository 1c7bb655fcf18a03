"""The pages say what the code does. Run this file as a module to rewrite the metric table."""

import re
from pathlib import Path

import pytest

from agent_otel.core import registry
from agent_otel.core.lifecycle import background, streams
from agent_otel.core.operations import model_call
from agent_otel.telemetry import catalog
from agent_otel.telemetry.export import queues
from agent_otel.telemetry.privacy import redaction, sanitise, timed_calls
from agent_otel.telemetry.signals import spans, stacks, store

ROOT = Path(__file__).parents[2]
SIGNALS, LIMITS = ROOT / "docs/signals.md", ROOT / "docs/limits.md"
GENERATED = re.compile(r"(?<=<!-- metrics -->\n).*(?=<!-- /metrics -->)", re.S)


def metric_table():
    rows = ["| In Prometheus | In OTLP | Type | Further labels | Meaning |", "|---" * 5 + "|"]
    for metric in catalog.METRICS:
        labels = ", ".join(f"`{label}`" for label in metric.prometheus_labels[1:])
        kind = metric.kind
        if metric.buckets:
            kind += f", {metric.buckets[0]:,} to {metric.buckets[-1]:,}"
        cells = (f"`{metric.prometheus_name}`", f"`{metric.name}`", kind, labels, metric.help)
        rows.append(f"| {' | '.join(cells)} |")
    return "\n".join(rows) + "\n"


def test_the_metric_table_is_the_catalog():
    assert GENERATED.search(SIGNALS.read_text())[0] == metric_table(), (
        "run: python -m tests.telemetry.test_docs"
    )


def test_every_attribute_of_our_own_is_described():
    source = "".join(
        (ROOT / f"agent_otel/telemetry/{name}.py").read_text()
        for name in ("signals/spans", "signals/logs", "signals/stall_reports", "hooks")
    )
    keys = set(re.findall(r'"(agent_otel\.[a-z_.]+)"', source))
    assert len(keys) > 10
    assert [key for key in keys if f"`{key}" not in SIGNALS.read_text()] == []


@pytest.mark.parametrize(
    ("counted_as", "value"),
    [
        ("name_length", sanitise.MAX_NAME),
        ("content_size", sanitise.MAX_TEXT),
        ("content_size", sanitise.MAX_TOTAL_TEXT),
        ("content_size", sanitise.MAX_ITEMS),
        ("content_depth", sanitise.MAX_DEPTH),
        ("attributes", sanitise.MAX_ATTRIBUTES),
        ("span_events", spans.MAX_EVENTS),
        ("paused_runs", spans.MAX_PAUSED_RUNS),
        ("label_values", store.MAX_AGENTS),
        ("label_sets", store.MAX_LABEL_SETS),
        ("label_sets", store.MAX_LABEL_SETS_BY_AGENT),
        ("open_operations", registry.MAX_UNATTENDED),
        ("background_hooks", background.MAX_PENDING),
        ("stream_chunks", model_call._MAX_CHUNK_GAPS),
        ("stream_pieces", streams._MAX_TEXT_PIECES),
        ("agent_otel_telemetry_dropped_total", queues.QUEUE_SIZE),
        ("agent_otel_telemetry_dropped_total", queues.QUEUE_BYTES),
        ("redaction_time", redaction.SECONDS),
        ("redaction_time", round(100 * redaction.RULE_SHARE)),
        ("redaction_time", timed_calls.MAX_OVERDUE),
        ("exception.stacktrace", stacks.MAX_FRAMES),
    ],
)
def test_the_limits_page_has_the_real_values(counted_as, value):
    rows = [row for row in LIMITS.read_text().splitlines() if f"`{counted_as}`" in row]
    assert any(re.search(rf"(?<![\d,]){value:,}(?!,?\d)", row) for row in rows)


if __name__ == "__main__":
    SIGNALS.write_text(GENERATED.sub(metric_table(), SIGNALS.read_text()))
