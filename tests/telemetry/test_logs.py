import logging
import subprocess
import sys
from contextlib import suppress

import pytest
import structlog
from opentelemetry.sdk.trace import TracerProvider
from prometheus_client import CollectorRegistry

import agent_otel as ao
from agent_otel.core import diagnostics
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
    assert seen.logs[1].attributes["exception.stacktrace"].endswith("in eventful_run\nOSError")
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
    telemetry = TelemetryHooks(
        tracer_provider=TracerProvider(), registry=CollectorRegistry(), logger_provider=provider
    )
    telemetry.install(isolated=True)
    try:
        run, tool = eventful_run()
    finally:
        telemetry.uninstall()
    [scoped] = encode_logs(exporter.get_finished_logs()).resource_logs[0].scope_logs
    failure = scoped.log_records[1]
    assert scoped.schema_url == SCHEMA_URL
    assert (failure.event_name, failure.severity_number) == ("gen_ai.execute_tool.exception", 13)
    assert failure.trace_id.hex() == run.trace_id
    assert failure.span_id != scoped.log_records[0].span_id
    assert failure.time_unix_nano == tool._end_ns


def crash_a_watcher(seen):
    @ao.hooks.on_end(ao.ToolCall, name="audit")
    def audit(call):
        raise ValueError("key sk-31337")

    with ao.Run("a") as run, ao.ToolCall("t"):
        pass
    seen.hook_errors.clear()
    return run


def test_a_diagnostic_has_the_trace_id_and_stays_out_of_otlp(seen, caplog):
    run = crash_a_watcher(seen)
    [record] = caplog.records
    assert record.getMessage().startswith("agent-otel: hook 'audit' crashed: ValueError at ")
    assert record.agent_otel["event"] == "agent_otel.diagnostic"
    assert record.agent_otel["trace_id"] == run.trace_id
    assert "31337" not in repr(vars(record))
    assert [log.name for log in seen.logs] == ["agent_otel.run.start", "agent_otel.run.end"]


@pytest.mark.agent_otel(capture_content=True, redact=[r"sk-\d+"])
def test_with_content_on_a_diagnostic_has_the_redacted_message(seen, caplog):
    crash_a_watcher(seen)
    [record] = caplog.records
    assert "crashed: ValueError('key [redacted]') at " in record.getMessage()
    assert record.agent_otel["exception.message"] == "key [redacted]"
    assert "31337" not in repr(vars(record))


def test_a_diagnostic_is_one_line_and_names_its_caller_even_on_a_disabled_logger(
    capture, caplog, monkeypatch
):
    monkeypatch.setattr(logging.getLogger("agent_otel"), "disabled", True)
    diagnostics.warn("100%s of\nthe {error}")
    [record] = caplog.records
    assert record.getMessage() == r"100%s of\nthe {error}"
    assert record.pathname == __file__


def test_a_diagnostic_is_logged_without_content_if_the_chain_fails(caplog, monkeypatch):
    monkeypatch.setattr(diagnostics, "handler", lambda diagnostic: 1 / 0)
    diagnostics.forget_warnings()
    diagnostics.report_crash("audit", ValueError("sk-31337"))
    assert caplog.messages == [
        "agent-otel: hook 'audit' crashed: ValueError. Repeats are counted, not logged."
    ]


def test_the_apps_structlog_configuration_is_neither_used_nor_changed(caplog):
    caplog.set_level(logging.INFO, "agent_otel")
    with structlog.testing.capture_logs() as theirs:
        before = structlog.get_config()
        with ao.testing.capture():
            ao.emit("retry", attempt=2)
        assert structlog.get_config() == before
    structlog.reset_defaults()
    assert (theirs, caplog.messages) == ([], ["retry attempt=2"])
