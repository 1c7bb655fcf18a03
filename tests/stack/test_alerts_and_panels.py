"""Real agents to a notification or a panel. They all run at once, each as its own service."""

import sys
import time
from contextlib import ExitStack
from subprocess import PIPE

import pytest

from agent_otel.cli.traffic import INCIDENTS
from stack.native import Layout
from tests.alerting.grafana import STEP_SECONDS, fill_in, targets
from tests.stack.clients import (
    agent_environment,
    counted,
    eventually,
    get,
    query,
    running,
    trace,
    value,
    workload,
)
from tests.stack.watching import STALLED_SECONDS
from tests.support.otlp_receiver import free_port

ALERT_OF = {
    "tool-failures": "AgentToolFailureRateHigh",
    "plan-rejections": "AgentPlanRejectionRateHigh",
    "run-failures": "AgentRunFailureRateHigh",
    "model-errors": "AgentModelErrorRateHigh",
    "slow-runs": "AgentRunsSlow",
    "spend": "AgentSpendHigh",
    "unpriced-spend": "AgentSpendHigh",
    "stalled-run": "AgentRunStalled",
    "looping-run": "AgentRunLooping",
    "hook-errors": "AgentHookErrors",
    "dropped-telemetry": "AgentTelemetryDropped",
}
DEMO = [sys.executable, "-m", "agent_otel", "demo", "--seconds", "3000"]
PATHS = ["otlp", "scrape"]


@pytest.fixture(scope="module", autouse=True)
def agents(layout, watchers, scraped):
    with ExitStack() as processes:

        def start(service, command, stdout=None, **variables):
            env = agent_environment(layout, service, **variables)
            return processes.enter_context(running(command, env, stdout=stdout))

        scripts = [start("scripts", workload("one_failure")) for _ in range(10)]
        for script in scripts:
            script.stdin.close()
        assert [script.wait() for script in scripts] == [0] * 10

        # Nothing looks at a burst until it is over, or the notification might tell of a part of it.
        port = free_port()
        for path, variables in {
            "otlp": {"OTEL_METRIC_EXPORT_INTERVAL": "120000"},
            "scrape": {"OTEL_EXPORTER_PROMETHEUS_PORT": str(port)},
        }.items():
            burst = start(f"first_burst-{path}", workload("first_burst"), PIPE, **variables)
            assert burst.stdout.readline() == b"over\n"
        scraped("first_burst-scrape", port)

        start("healthy", [*DEMO, "--traffic"])
        start("waiting", workload("waits_for_a_person"))
        for incident in INCIDENTS:
            start(incident, [*DEMO, "--incident", incident])
        start("one_in_400-otlp", workload("one_in_400"))
        start("one_in_400-scrape", workload("one_in_400"), **scraped("one_in_400-scrape"))
        yield


def notification(watcher, service):
    def arrived():
        assert watcher.alerts_for(service)
        return watcher.alerts_for(service)

    alerts = eventually(arrived)
    assert len({alert["labels"]["alertname"] for alert in alerts}) == 1, alerts
    assert not any("error expanding" in str(alert["annotations"]) for alert in alerts)
    return alerts[0]


def reached(watcher, expr, least):
    """Waits until `expr` was at `least` long enough ago for the alerts to have seen it."""

    def check():
        assert value(watcher.url, f"max_over_time(({expr})[1m:5s] offset 10s)") >= least

    eventually(check)


@pytest.mark.parametrize("path", PATHS)
def test_a_new_process_s_first_burst_notifies(watcher, path):
    alert = notification(watcher, f"first_burst-{path}")
    assert alert["labels"]["gen_ai_agent_name"] == "support"
    assert alert["annotations"] == {
        "summary": "support: 100% of tool calls failed in 10 minutes (threshold 10%).",
        "description": "Failures by tool: search (12)",
        "runbook_url": "docs/runbooks.md#agenttoolfailureratehigh",
    }


def test_ten_run_once_scripts_notify_and_each_counts_once(watcher):
    assert notification(watcher, "scripts")["labels"]["alertname"] == "AgentToolFailureRateHigh"
    reached(watcher, counted("scripts", "tool_failures"), 10)
    assert value(watcher.url, counted("scripts", "tool_failures")) == 10


@pytest.mark.parametrize("path", PATHS)
def test_one_failure_in_400_calls_is_quiet(watcher, path):
    service = f"one_in_400-{path}"
    reached(watcher, counted(service, "tool_calls"), 400)
    assert value(watcher.url, counted(service, "tool_failures")) == 1
    watcher.assert_never_alerted(service)


@pytest.mark.parametrize("incident", INCIDENTS)
def test_each_incident_notifies_with_its_own_alert_and_no_other(watcher, incident):
    labels = notification(watcher, incident)["labels"]
    assert labels["alertname"] == ALERT_OF[incident]
    if incident != "dropped-telemetry":  # a process drops, not an agent
        assert labels["gen_ai_agent_name"] == "support"
    assert labels.get("unit") == {"spend": "usd", "unpriced-spend": "tokens"}.get(incident)


def test_waiting_for_a_person_is_no_stall(watcher):
    age = 'time() - agent_otel_start_time_seconds{job="waiting", gen_ai_agent_name="support"}'
    reached(watcher, age, STALLED_SECONDS + 20)
    assert value(watcher.url, 'last_over_time(agent_otel_runs_active{job="waiting"}[5m])') == 1
    watcher.assert_never_alerted("waiting")


def test_healthy_traffic_is_quiet_although_it_has_some_of_every_failure(watcher):
    for kind in ("run_failures", "tool_failures", "model_errors", "plan_rejections"):
        reached(watcher, counted("healthy", kind), 1)
    watcher.assert_never_alerted("healthy")


def test_the_collector_s_own_metrics_are_scraped(watcher):
    for name in ("receiver_accepted_spans", "receiver_accepted_log_records", "exporter_sent_spans"):
        reached(watcher, f'sum(otelcol_{name}{{job="otel-collector"}})', 1)
    assert watcher.alerts_for("otel-collector") == []


def panel_values(watcher, target, service):
    expr, now = fill_in(target["expr"], service), time.time()
    if target["instant"]:
        return [float(result["value"][1]) for result in query(watcher.url, expr)]
    url = f"{watcher.url}/api/v1/query_range"
    answer = get(url, query=expr, start=now - 5 * STEP_SECONDS, end=now, step=STEP_SECONDS)
    return [float(point) for result in answer["data"]["result"] for _, point in result["values"]]


def test_every_panel_shows_something_above_zero(watcher):
    def none_is_blank():
        values = {name: panel_values(watcher, target, ".*") for name, target in targets().items()}
        assert [name for name in values if not any(point > 0 for point in values[name])] == []

    eventually(none_is_blank)


def test_with_nothing_to_report_panels_read_zero_except_percentiles(watcher):
    for name, target in targets().items():
        expected = set() if "histogram_quantile" in target["expr"] else {0}
        assert set(panel_values(watcher, target, "no-such-service")) == expected, name


def test_each_graph_s_exemplars_open_a_trace_in_jaeger(layout, tmp_path):
    own = Layout(tmp_path, layout.ports | {"PROMETHEUS_PORT": free_port()})
    with own.prometheus("--enable-feature=exemplar-storage") as prometheus:

        def resolves(expr):
            url, now = f"{prometheus.url}/api/v1/query_exemplars", time.time()
            found = get(url, query=fill_in(expr, "healthy"), start=now - 600, end=now)["data"]
            assert found
            exemplar = found[0]["exemplars"][0]["labels"]
            spans = trace(layout.url("JAEGER_UI_PORT"), exemplar["trace_id"])
            assert exemplar["span_id"] in {span["spanId"] for span in spans}

        graphs = [target["expr"] for target in targets().values() if target.get("exemplar")]
        assert len(graphs) == 4
        for expr in graphs:
            eventually(lambda expr=expr: resolves(expr))
