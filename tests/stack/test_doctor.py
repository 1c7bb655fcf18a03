"""The doctor against the real Collector, Jaeger and Prometheus."""

import subprocess
import sys

import pytest

from tests.stack.clients import PATIENCE, agent_environment, running
from tests.support.otlp_receiver import OtlpReceiver


def doctor(layout, *arguments, status, **variables):
    result = subprocess.run(
        [sys.executable, "-m", "agent_otel", "doctor", *arguments],
        env=agent_environment(layout, "doctor", **variables),
        capture_output=True,
        text=True,
    )
    assert result.returncode == status, result.stdout + result.stderr
    return result.stdout


def far_ends(layout, watcher, timeout=PATIENCE):
    jaeger = layout.address("JAEGER_UI_PORT")  # as people type them
    return f"--jaeger={jaeger}", f"--prometheus={watcher.url}/", f"--timeout={timeout}"


def test_probes_are_followed_to_jaeger_and_prometheus(layout, watcher):
    report = doctor(layout, *far_ends(layout, watcher), status=0)

    assert "Jaeger has the probe trace" in report
    assert "Prometheus has the probe metric" in report
    assert watcher.alerts_for("agent-otel-doctor") == []


def test_probes_that_go_somewhere_else_are_missed(layout, watcher):
    with OtlpReceiver() as elsewhere:
        report = doctor(layout, *far_ends(layout, watcher, 1), status=1, **elsewhere.variables)

    assert "Jaeger does not have the probe trace" in report
    assert "Prometheus does not have the probe metric" in report


def test_a_scraped_agent_is_found_only_while_it_runs(layout, watcher, scraped):
    variables = scraped("doctored")
    assert "does not have" in doctor(layout, *far_ends(layout, watcher, 1), status=1, **variables)

    agent = [sys.executable, "-c", "import agent_otel; agent_otel.setup(); input()"]
    with running(agent, agent_environment(layout, "doctored", **variables)):
        doctor(layout, *far_ends(layout, watcher), status=0, **variables)


@pytest.mark.parametrize(
    ("port", "protocol", "cause"),
    [
        ("OTLP_GRPC_PORT", "http/protobuf", "speaks grpc"),
        ("OTLP_HTTP_PORT", "grpc", "speaks http/protobuf"),
        ("JAEGER_OTLP_PORT", "http/protobuf", "OTEL_METRICS_EXPORTER=none"),
        ("JAEGER_UI_PORT", "http/protobuf", "is a web page"),
    ],
)
def test_the_wrong_port_is_named(layout, port, protocol, cause):
    variables = {
        "OTEL_EXPORTER_OTLP_ENDPOINT": layout.url(port),
        "OTEL_EXPORTER_OTLP_PROTOCOL": protocol,
    }

    assert cause in doctor(layout, status=1, **variables)
