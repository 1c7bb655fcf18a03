import logging
import subprocess
import sys
from contextlib import suppress

import pytest
import structlog
from opentelemetry.sdk.trace import TracerProvider
from prometheus_client import CollectorRegistry

import agent_otel as ao
from agent_otel.telemetry.hooks import TelemetryHooks
from tests.support.conventions import SCHEMA_URL

try:
    from opentelemetry.exporter.otlp.proto.common.log_encoder import encode_logs
    from opentelemetry.sdk.logs import LoggerProvider, export
except ImportError:  # Before 1.46.
    from opentelemetry.exporter.otlp.proto.common._log_encoder import encode_logs
    from opentelemetry.sdk._logs import LoggerProvider, export


def eventful_run():
    with ao.Run("a", session_id="s") as run:
        with ao.Step(), suppress(OSError), ao.ToolCall("read") as tool:
            raise OSError("no such file")
        with ao.Plan() as plan:
            plan.reject(by="critic")
        ao.emit("retry", event="a field may be called that", msg=1)
    return run, tool


def test_runs_steps_failures_rejections_and_events_are_logged_with_the_trace_id(seen):
    run, _ = eventful_run()
    assert [(log.name, log.level) for log in seen.logs] == [
        ("agent_otel.run.start", "INFO"),
        ("gen_ai.execute_tool.exception", "WARN"),
        ("agent_otel.step", "INFO"),
        ("agent_otel.plan.rejected", "WARN"),
        ("retry", "INFO"),
        ("agent_otel.run.end", "INFO"),
    ]
    assert {log.trace_id for log in seen.logs} == {run.trace_id}
    assert {log.attributes["gen_ai.agent.name"] for log in seen.logs} == {"a"}
    assert seen.logs[1].attributes["exception.stacktrace"].endswith("in eventful_run")
    assert seen.logs[3].attributes["agent_otel.rejected_by"] == "critic"


def test_the_apps_logging_level_decides_what_shows(seen, caplog):
    caplog.set_level(logging.WARNING, "agent_otel")
    run, _ = eventful_run()
    failure, _ = caplog.records
    assert failure.getMessage().startswith("gen_ai.execute_tool.exception gen_ai.agent.name='a'")
    assert failure.agent_otel["trace_id"] == run.trace_id
    assert failure.agent_otel["span_id"] == f"{seen.span('* read').context.span_id:016x}"
    caplog.set_level(logging.INFO, "agent_otel")
    eventful_run()
    assert len(caplog.records) == 2 + 6
    assert not structlog.is_configured()


def test_an_app_without_logging_sees_nothing():
    script = """
import agent_otel as ao
with ao.testing.capture(), ao.Run("a"), ao.ToolCall("t") as tool:
    tool.fail("no")
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True)
    assert done.stdout + done.stderr == b""


@pytest.mark.filterwarnings("error")
def test_records_go_through_the_real_sdk_and_encoder():
    exporter, provider = export.InMemoryLogRecordExporter(), LoggerProvider()
    provider.add_log_record_processor(export.SimpleLogRecordProcessor(exporter))
    pack = TelemetryHooks(
        tracer_provider=TracerProvider(), registry=CollectorRegistry(), logger_provider=provider
    )
    pack.install(isolated=True)
    try:
        run, tool = eventful_run()
    finally:
        pack.uninstall()
    [scoped] = encode_logs(exporter.get_finished_logs()).resource_logs[0].scope_logs
    failure = scoped.log_records[1]
    assert scoped.schema_url == SCHEMA_URL
    assert (failure.event_name, failure.severity_number) == ("gen_ai.execute_tool.exception", 13)
    assert failure.trace_id.hex() == run.trace_id
    assert failure.span_id != scoped.log_records[0].span_id
    assert failure.time_unix_nano == tool._end_ns
